# Sluice's own build includes this folder. On its own, it needs an installed Sluice.
if(NOT TARGET Sluice::testing)
  cmake_minimum_required(VERSION 3.28)
  project(Readings LANGUAGES C CXX)
  set(CMAKE_CXX_STANDARD 20)
  find_package(Sluice CONFIG REQUIRED)
  find_package(GTest CONFIG REQUIRED)
  find_package(google_cloud_cpp_bigquery CONFIG REQUIRED)
  find_package(google_cloud_cpp_pubsub CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  enable_testing()
endif()

add_executable(readings_test readings_test.cc)
target_compile_definitions(readings_test PRIVATE CONFIG_FILE="${CMAKE_CURRENT_SOURCE_DIR}/sluice.yaml")
target_link_libraries(readings_test PRIVATE
  Sluice::testing GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json
  google-cloud-cpp::bigquery_protos google-cloud-cpp::pubsub_protos)
add_test(NAME readings COMMAND readings_test)
