#pragma once

#include <cstdint>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/bigquery/tables/table.h"

// A table's background work. All of it is too slow for an I/O thread.
namespace sluice::bigquery {

// Moves the oldest buffered rows that were visible by `cutoff` into a run, together with the small
// runs before them. Says whether it stopped because the run was full.
absl::StatusOr<bool> ExtractRun(Table& table, absl::Time cutoff);

// Extracts every row that the buffer has now.
absl::Status ExtractBuffer(Table& table);

// Erases expired partitions, streams and insertIds, and rewrites a run that has many replaced rows.
// Returns when more of that is due.
absl::StatusOr<absl::Time> DoChores(Table& table, absl::Time now);

// Extracts the buffer first, so that no row turns up in the partition afterwards.
absl::Status DeletePartition(Table& table, Partition partition);

// Deletes the segments of runs that were never committed.
absl::Status SweepOrphans(storage::Store& store, uint64_t table_id);

}  // namespace sluice::bigquery
