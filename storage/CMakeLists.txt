find_package(Crc32c CONFIG REQUIRED)
find_package(RocksDB CONFIG REQUIRED)

sluice_library(storage PUBLIC sluice_common PRIVATE RocksDB::rocksdb Crc32c::crc32c)

# rocksdb::crc32c::Extend, which only static linking can replace.
set(software_crc _ZN7rocksdb6crc32c6ExtendEjPKcm)
target_link_options(sluice_storage PRIVATE LINKER:--wrap=${software_crc} LINKER:--exclude-libs,ALL LINKER:--gc-sections)
set_source_files_properties(hardware_crc.cc PROPERTIES
  COMPILE_DEFINITIONS SLUICE_WRAPPED_CRC="__wrap_${software_crc}")
target_link_options(sluice_storage PRIVATE LINKER:--wrap=memcpy)
