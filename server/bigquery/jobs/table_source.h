#pragma once

#include <memory>

#include "server/bigquery/tables/mutation.h"
#include "server/sql/catalog.h"

namespace arrow {
struct ArrayData;
}

namespace sluice::bigquery::jobs {

// A view of the array's buffers.
sql::ColumnData DataOf(const arrow::ArrayData& array);
// The rows of the mutation's view, as changed so far. Its columns are the table's, then the row's
// id, then _PARTITIONTIME if the table is partitioned by the time of ingestion.
std::shared_ptr<sql::Table> TableOf(std::shared_ptr<const Mutation> state);

bool ByIngestionTime(const TableDefinition& table);

}  // namespace sluice::bigquery::jobs
