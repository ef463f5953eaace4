add_library(fuzzers OBJECT inputs.cc parser_targets.cc rest_target.cc)
target_compile_definitions(fuzzers PRIVATE SLUICE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fuzzers PRIVATE -O0)
target_link_libraries(fuzzers PUBLIC sluice_bigquery sluice_control sluice_lease_engine sluice_schema
                      absl::log_globals)

# The program that scripts/fuzz runs.
if(SLUICE_SANITIZER STREQUAL address)
  add_executable(fuzz libfuzzer.cc)
  target_link_libraries(fuzz PRIVATE fuzzers -fsanitize=fuzzer)
endif()
