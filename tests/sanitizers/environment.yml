# Clang, with the sanitizers' runtimes and libFuzzer.
# scripts/sanitize and scripts/fuzz install it into .toolchain-sanitizers/ on first use.
name: sluice-sanitizers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1
  - llvm-tools=22.1
