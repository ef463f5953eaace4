#pragma once

#include <absl/status/status.h>

#include "server/common/project_scope.h"
#include "server/transport/method_table.h"
#include "storage/store.h"

namespace sluice::control {

// What Terraform modules and gcloud ask Resource Manager and Cloud Billing about a project, over
// REST. Every project exists.
void AddProjectLookups(transport::MethodTable& table, storage::Store& store);

// Deletes the IAM policies that those routes have stored.
void StageProjectPolicyDeletion(const ProjectScope& project, storage::Batch& batch);

}  // namespace sluice::control
