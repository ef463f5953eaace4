find_package(Arrow CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(Parquet CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ORC orc REQUIRED)

sluice_library(bigquery
  PUBLIC sluice_common sluice_storage sluice_transport sluice_values sluice_sql sluice_bigquery_protos
         google-cloud-cpp::bigquery_protos Arrow::arrow_shared nlohmann_json::nlohmann_json
  PRIVATE sluice_iam sluice_inspection_protos absl::random_random ICU::uc ${ORC}
          Parquet::parquet_shared simdjson::simdjson ZLIB::ZLIB)
