#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/rows/row_batch.h"
#include "server/bigquery/tables/table.h"

// The ways in which rows enter a table. A COMMITTED stream's rows go straight into the buffer.
// Those of the other types wait under their stream, and a commit or flush adds an entry that points
// there.
namespace sluice::bigquery {

// The partition that a writer's decorator names, if it may stream there.
absl::StatusOr<std::optional<Partition>> StreamingPartition(const TableDefinition& table,
                                                            const TableName& name, absl::Time now);

// The default stream. Stores `batch` together with the rows, and `insert_ids` if there are any.
absl::Status AppendToTable(Table& table, NewRows rows, std::optional<Partition> partition,
                           storage::Batch& batch, const InsertIds::Hashes& insert_ids = {});

struct WriteStream {
  uint64_t id;
  stored::WriteStream record;
};

absl::StatusOr<WriteStream> CreateStream(Table& table, stored::WriteStream::Type type,
                                         std::optional<Partition> partition);
absl::StatusOr<stored::WriteStream> GetStream(Table& table, uint64_t id);
// The newest that have not expired, oldest first.
absl::StatusOr<std::deque<WriteStream>> ListStreams(const View& view, absl::Time now, size_t most);

// Why the stream would refuse any rows at `offset`.
absl::Status CheckAppendable(const stored::WriteStream& stream, std::optional<int64_t> offset);
// Returns the offset of the first row.
absl::StatusOr<int64_t> AppendToStream(Table& table, uint64_t id, std::optional<int64_t> offset,
                                       NewRows rows);
// Returns the number of rows.
absl::StatusOr<int64_t> FinalizeStream(Table& table, uint64_t id);
absl::Status FlushStream(Table& table, uint64_t id, int64_t offset);

struct CommitOutcome {
  std::optional<absl::Time> time;      // Only if every stream was committed; otherwise none was.
  std::vector<absl::Status> refusals;  // For each stream.
};
// An id of 0, which is the default stream's, is refused.
absl::StatusOr<CommitOutcome> CommitStreams(Table& table, std::span<const uint64_t> ids);

// Returns when to sweep again. A stream is gone for its clients as soon as it expires.
absl::StatusOr<absl::Time> SweepExpiredStreams(Table& table, absl::Time now);

}  // namespace sluice::bigquery
