#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/catalog/settings.h"
#include "server/sql/analysis/scope.h"
#include "server/values/documents.h"

namespace sluice::bigquery::jobs {

// Checks a job's configuration as a client sent it, and makes of it what is stored and shown.
absl::StatusOr<Json> ReadConfiguration(const Json& sent, const std::string& project);
// The configuration that the body of jobs.query stands for.
Json ConfigurationOfQuery(Json request);

// These take a checked `configuration.query`, and throw sql::Error.
void CheckDialect(const Json& query, bool lenient);
std::vector<sql::NamedValue> ReadParameters(const Json& query);

}  // namespace sluice::bigquery::jobs
