find_package(prometheus-cpp CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
sluice_library(control
  PUBLIC sluice_console sluice_pubsub sluice_storage sluice_transport
  PRIVATE sluice_control_protos sluice_inspection_protos ${CMAKE_DL_LIBS})
find_package(re2 CONFIG REQUIRED)
target_link_libraries(sluice_control PRIVATE sluice_checkpoint_records sluice_projects_protos re2::re2)
target_link_libraries(sluice_control PRIVATE
  sluice_faults_protos google-cloud-cpp::rpc_error_details_protos google-cloud-cpp::rpc_status_protos
  nlohmann_json::nlohmann_json sluice_inspection_protos prometheus-cpp::core)
# Nothing calls into these protos, but the method table and reflection need their descriptors.
target_link_libraries(sluice_control PRIVATE
  -Wl,--no-as-needed google-cloud-cpp::bigquery_protos -Wl,--as-needed)
target_link_libraries(sluice_control PRIVATE
  sluice_config_protos sluice_iam nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
set_source_files_properties(inspection.cc PROPERTIES
  COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
