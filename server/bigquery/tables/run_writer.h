#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/tables/scan.h"

namespace arrow {
struct ArraySpan;
}

namespace sluice::bigquery {

// `column` is the one that the table is partitioned by.
Partition PartitionOfRow(const Partitioning& partitioning, const arrow::ArraySpan& column,
                         int64_t row);

// Splits rows by partition, sorts each by the clustering columns and then by ordinal, and stores
// them as the segments of run `run_id`. Rows of a partition that has expired are left out. The
// chunks have every column of the view's table, with placement. A `loaded` run is made of one
// chunk, which is no slice and whose ordinals count from 0.
absl::StatusOr<stored::Run> WriteSegments(storage::Store& store, const View& view, uint64_t run_id,
                                          std::vector<Chunk> chunks, absl::Time now,
                                          bool loaded = false);

}  // namespace sluice::bigquery
