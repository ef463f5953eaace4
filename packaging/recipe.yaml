# For rattler-build. `scripts/package conda` runs it.
package:
  name: sluice
  version: 0.1.0

source:
  git: ${{ env.get("SLUICE_GIT_URL", default="..") }}
  rev: ${{ env.get("SLUICE_GIT_REV", default="HEAD") }}

build:
  number: 0
  skip: not linux
  script:
    env:
      CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="ccache") }}
      NODE_EXTRA_CA_CERTS: ${{ env.get("NODE_EXTRA_CA_CERTS", default="") }}
    content:
      - mkdir headers
      - scripts/lib/duckdb-header headers
      # conda's hardening flags bring warnings of their own, which would be errors.
      - export CXXFLAGS="$CXXFLAGS -w -isystem $PWD/headers"
      - cmake -S . -B build -G Ninja $CMAKE_ARGS -DCMAKE_PREFIX_PATH="$PREFIX"
      - cmake --build build --parallel "$CPU_COUNT"
      - cmake --install build --prefix "$PREFIX" --strip

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - ccache 4.*
    - cmake 4.*
    - mold 2.40.*
    - ninja 1.13.*
    - nodejs 22.*
  # The libraries of environment.yml, and those that come with them and are linked directly.
  host:
    - libgoogle-cloud-devel 3.3.0.*
    - libgoogle-cloud-pubsub-devel 3.3.0.*
    - libgoogle-cloud-bigquery-devel 3.3.0.*
    - cli11 2.7.*
    - icu
    - libarrow 23.0.*
    - libarrow-compute 23.0.*
    - libboost-headers 1.91.*
    - libcrc32c 1.1.*
    - libcurl 8.*
    - libduckdb 1.4.3.*
    - libnghttp2 1.*
    - libparquet 23.0.*
    - libutf8proc 2.*
    - mimalloc 3.2.*
    - nlohmann_json 3.12.*
    - openssl 3.*
    - orc
    - prometheus-cpp 1.3.*
    - quickjs 2025.09.13.*
    - re2
    - rocksdb 11.8.*
    - simdjson 4.6.*
    - spdlog 1.17.*
    - yaml-cpp 0.8.*
    - zlib 1.3.*
    - gtest 1.17.*
    - libabseil
    - libgrpc
    - libprotobuf
  run:
    - ca-certificates
    - tzdata
  # Linked statically, or not at all.
  ignore_run_exports:
    from_package:
      - gtest
      - quickjs
      - rocksdb

tests:
  - script:
      - sluice --version
      - sluicectl --help

about:
  summary: A local emulator for Google Pub/Sub and BigQuery
  license: Apache-2.0
  license_file: LICENSE
