sluice_library(iam
  PUBLIC sluice_common sluice_storage
         google-cloud-cpp::iam_v1_iam_policy_protos google-cloud-cpp::iam_v1_policy_protos)
