find_package(CURL REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_library(LIBUTF8PROC utf8proc REQUIRED)

add_library(sluice_client SHARED client.cc server.cc)
target_include_directories(sluice_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(sluice_client PUBLIC cxx_std_17)
target_link_libraries(sluice_client PRIVATE absl::strings absl::time CURL::libcurl nlohmann_json::nlohmann_json)
set_target_properties(sluice_client PROPERTIES EXPORT_NAME client)
add_library(Sluice::client ALIAS sluice_client)

# Without SLUICE_BINARY, the fixture looks for the server on PATH.
add_library(sluice_testing INTERFACE)
target_link_libraries(sluice_testing INTERFACE sluice_client GTest::gtest)
target_compile_definitions(sluice_testing INTERFACE $<BUILD_INTERFACE:SLUICE_BINARY="$<TARGET_FILE:sluice>">)
add_dependencies(sluice_testing sluice)
set_target_properties(sluice_testing PROPERTIES EXPORT_NAME testing)
add_library(Sluice::testing ALIAS sluice_testing)

file(GLOB sluicectl_sources CONFIGURE_DEPENDS sluicectl/*.cc)
add_executable(sluicectl ${sluicectl_sources})
target_compile_definitions(sluicectl PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
# It waits for the server nearly all of its time, and its libraries are slow to optimise.
target_compile_options(sluicectl PRIVATE -O1)
target_link_libraries(sluicectl PRIVATE
  sluice_client absl::strings absl::time nlohmann_json::nlohmann_json ${LIBUTF8PROC})
