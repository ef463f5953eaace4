#pragma once

#include <memory>

#include <absl/time/time.h>

#include "server/bigquery/files/buckets.h"
#include "server/bigquery/schema/names.h"
#include "server/sql/catalog.h"
#include "server/values/documents.h"

// Tables whose rows are in files. Each function throws sql::Error.
namespace sluice::bigquery::jobs {

// Completes the schema of a table resource that has an externalDataConfiguration: from the files
// if it has none, and with the keys of Hive partitions.
void DescribeExternalTable(const files::Buckets& buckets, Json& resource);

// The files that match now, under the resource's schema. `buckets` must outlive the result.
std::shared_ptr<const sql::Table> ExternalTable(const files::Buckets& buckets,
                                                const TableName& name, const Json& resource,
                                                absl::Time now);

}  // namespace sluice::bigquery::jobs
