#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/tables/scan.h"

namespace arrow {
struct ArraySpan;
}

namespace sluice::bigquery {

struct NewRows;

// `column` is the one that the table is partitioned by.
Partition PartitionOfRow(const Partitioning& partitioning, const arrow::ArraySpan& column,
                         int64_t row);

// Splits rows by partition, sorts each by the clustering columns and then by ordinal, and stores
// them as the segments of run `run_id`. Rows of a partition that has expired are left out. The
// chunks have every column of the view's table, with placement.
absl::StatusOr<stored::Run> WriteSegments(storage::Store& store, const View& view, uint64_t run_id,
                                          std::vector<Chunk> chunks, absl::Time now);
// The same for rows that have no ordinals yet. They go to `partition`, unless their values decide.
absl::StatusOr<stored::Run> WriteLoadedSegments(storage::Store& store, const View& view,
                                                uint64_t run_id, NewRows rows, Partition partition,
                                                absl::Time now);

}  // namespace sluice::bigquery
