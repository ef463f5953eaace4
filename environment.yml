# The whole toolchain. The scripts install it into .toolchain/ and update it when this file changes.
name: sluice
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Google's compiled protos and official C++ clients. They also fix gRPC, protobuf and Abseil.
  - libgoogle-cloud-devel=3.3.0
  - libgoogle-cloud-pubsub-devel=3.3.0
  - libgoogle-cloud-bigquery-devel=3.3.0
  # Libraries
  - cli11=2.7
  - icu
  - libarrow=23.0
  - libarrow-compute=23.0
  - libboost-headers=1.91
  - libcrc32c=1.1
  - libcurl=8
  - libduckdb=1.4.3
  - libnghttp2=1
  - libparquet=23.0
  - libutf8proc=2
  - mimalloc=3.2
  - nlohmann_json=3.12
  - openssl=3
  - orc
  - prometheus-cpp=1.3
  - quickjs=2025.09.13
  - re2
  - rocksdb=11.8
  - simdjson=4.6
  - spdlog=1.17
  - yaml-cpp=0.8
  - zlib=1.3
  # Build
  - ccache=4
  - cmake=4
  - cxx-compiler=2.0
  - mold=2.40
  - ninja=1.13
  # Tests and linters
  - clang-tools=22.1
  - gmock=1.17
  - gtest=1.17
  - nodejs=22
  - pip
  - python=3.12
  - shellcheck=0.11
