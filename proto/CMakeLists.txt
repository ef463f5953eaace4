sluice_protos(control_protos sluice/v1/control.proto LINK google-cloud-cpp::api_annotations_protos)
sluice_protos(checkpoint_records sluice/stored/checkpoint.proto)
sluice_protos(bigquery_protos sluice/stored/bigquery.proto)
sluice_protos(pubsub_records sluice/stored/pubsub.proto LINK google-cloud-cpp::pubsub_protos)
sluice_protos(transform_trials_protos sluice/v1/transform_trials.proto
  LINK google-cloud-cpp::pubsub_protos google-cloud-cpp::rpc_status_protos)
sluice_protos(config_protos sluice/v1/config.proto LINK google-cloud-cpp::api_annotations_protos)
sluice_protos(faults_protos sluice/v1/faults.proto
  LINK google-cloud-cpp::api_annotations_protos google-cloud-cpp::rpc_code_protos)
sluice_protos(inspection_protos sluice/v1/inspection.proto LINK google-cloud-cpp::pubsub_protos)
sluice_protos(projects_protos sluice/v1/projects.proto LINK google-cloud-cpp::api_annotations_protos)
