#pragma once

#include <string_view>

#include <absl/status/status.h>

#include "server/bigquery/module.h"

namespace sluice::bigquery {

class Catalog;

// Adds the tables of a project, or of all if `project_id` is empty, but not views or query results.
absl::Status AddStatus(const Catalog& catalog, std::string_view project_id,
                       ::sluice::v1::ServerStatus& status);

// `path` is projects/p/datasets/d/tables/t.
absl::Status InspectTable(Catalog& catalog, std::string_view path,
                          ::sluice::v1::TableStatus& status);

}  // namespace sluice::bigquery
