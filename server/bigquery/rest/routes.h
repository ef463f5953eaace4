#pragma once

#include <memory>

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/jobs/jobs.h"
#include "server/transport/method_table.h"

namespace sluice::bigquery::rest {

class Uploads;

// BigQuery's v2 API, both under /bigquery/v2 and without that prefix. Handlers run on workers.
void AddRoutes(Catalog& catalog, jobs::Jobs& jobs, const std::shared_ptr<Uploads>& uploads,
               transport::MethodTable& table);

}  // namespace sluice::bigquery::rest
