cmake_minimum_required(VERSION 3.28)
project(Sluice VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Settings.cmake)
if(SLUICE_SANITIZER)
  include(cmake/Sanitizers.cmake)
endif()
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(google_cloud_cpp_pubsub CONFIG REQUIRED)
find_package(google_cloud_cpp_bigquery CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

add_subdirectory(proto)
add_subdirectory(storage)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(tests EXCLUDE_FROM_ALL)

include(cmake/Install.cmake)
