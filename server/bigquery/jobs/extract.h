#pragma once

#include "server/bigquery/jobs/statement.h"

// Tables and query results as objects in a bucket.
namespace sluice::bigquery::jobs {

// Checks `configuration.extract` as a client sent it, and makes of it what is stored and shown.
absl::StatusOr<Json> ReadExtractSettings(const Json& sent, const std::string& project);

// These throw sql::Error. An extract job gives its statistics.extract.
Json RunExtract(JobContext& job, const Json& settings);
void ExportData(JobContext& job, Statement& statement, const sql::ast::Ddl& parsed);

}  // namespace sluice::bigquery::jobs
