#pragma once

#include <absl/status/status.h>

#include "server/common/project_scope.h"
#include "server/transport/method_table.h"
#include "storage/store.h"

namespace sluice::control {

// What Terraform modules and gcloud ask Resource Manager and Cloud Billing about a project, over
// REST. Every project exists.
void AddProjectLookups(transport::MethodTable& table, storage::Store& store);

// Where those routes keep a project's IAM policy. For all projects, the prefix of those keys.
//   key := "cI" "projects/" id "/"      value := google.iam.v1.Policy
storage::Key ProjectPolicyKey(const ProjectScope& project);

}  // namespace sluice::control
