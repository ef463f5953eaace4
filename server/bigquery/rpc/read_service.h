#pragma once

#include "server/bigquery/rpc/open_calls.h"
#include "server/bigquery/rpc/read_sessions.h"
#include "server/transport/method_table.h"

namespace sluice::bigquery {

// google.cloud.bigquery.storage.v1.BigQueryRead. Its handlers run on workers,
// except that a row restriction, being SQL, runs among the jobs.
void AddReadService(ReadSessions& sessions, jobs::Jobs& jobs, WorkerPool& workers,
                    OpenCalls& open_calls, transport::MethodTable& table);

}  // namespace sluice::bigquery
