#pragma once

#include <memory>

#include <absl/functional/function_ref.h>

#include "server/bigquery/jobs/statement.h"
#include "server/common/temporary_file.h"

namespace sluice::bigquery::jobs {

// Runs the load of a job's resource, to which it adds the schema, the statistics and the bad
// records. The file is `upload`, if there is one. `before_commit` may add to the write that makes
// the rows visible. `new_table` has more members for a table that the load creates. Throws
// sql::Error.
void RunLoad(JobContext& context, Json& job, const std::shared_ptr<const TemporaryFile>& upload,
             absl::FunctionRef<void(storage::Batch&)> before_commit,
             const Json& new_table = Json::object());

}  // namespace sluice::bigquery::jobs
