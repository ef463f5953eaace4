find_package(Arrow CONFIG REQUIRED)
find_package(mimalloc CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_library(NGHTTP2 nghttp2 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS load/*.cc)
add_executable(bench_load ${sources} ${PROJECT_SOURCE_DIR}/server/allocator.cc)
target_link_libraries(bench_load PRIVATE
  absl::flags_parse absl::str_format absl::strings absl::time Arrow::arrow_shared
  google-cloud-cpp::bigquery_protos google-cloud-cpp::pubsub_protos mimalloc simdjson::simdjson
  ${NGHTTP2})

add_executable(bench_nothing nothing.cc ${PROJECT_SOURCE_DIR}/server/allocator.cc)
target_link_libraries(bench_nothing PRIVATE
  sluice_transport mimalloc google-cloud-cpp::bigquery_protos google-cloud-cpp::pubsub_protos)

add_dependencies(tests bench_load bench_nothing)
