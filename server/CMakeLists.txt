find_package(mimalloc CONFIG REQUIRED)

add_subdirectory(common)
add_subdirectory(javascript)
add_subdirectory(values)
add_subdirectory(sql)
add_subdirectory(transport)
add_subdirectory(iam)
add_subdirectory(pubsub)
add_subdirectory(bigquery)
add_subdirectory(console)
add_subdirectory(control)

add_executable(sluice main.cc flags.cc allocator.cc memory_return.cc)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(sluice PRIVATE sluice_control mimalloc)
# The loader looks each symbol up in the libraries in turn, so those with the most come first.
foreach(library gRPC::grpc google-cloud-cpp::bigquery_protos protobuf::libprotobuf
        google-cloud-cpp::pubsub_protos)
  target_link_options(sluice PRIVATE
    "SHELL:-Wl,--push-state,--no-as-needed,$<TARGET_FILE:${library}>,--pop-state")
endforeach()
add_dependencies(sluice sluice_bigquery)
