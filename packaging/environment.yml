# Tools that build and check the packages. The scripts install them into .toolchain-package/.
name: sluice-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7
  - docker-compose=5
  - patchelf=0.19
  - rattler-build=0.63
