#include "server/bigquery/tables/write_streams.h"

#include <absl/container/flat_hash_set.h>

#include "server/bigquery/errors.h"
#include "server/bigquery/limits.h"
#include "server/bigquery/tables/changes.h"
#include "server/bigquery/tables/entry.h"
#include "server/bigquery/tables/mutation.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

absl::Status CheckWritable(const TableDefinition& table) {
  if (table.type == "TABLE") return absl::OkStatus();
  return InvalidArgument("Cannot add rows to a table of type ", table.type, ".");
}

using Record = stored::WriteStream;

// A sweep reads every stream of its table, so it does not come back for each one.
constexpr absl::Duration kTimeBetweenSweeps = absl::Minutes(10);

absl::Time ExpiryOf(const Record& stream) {
  if (stream.type() == Record::PENDING && !stream.has_commit_time()) {
    return absl::FromUnixMicros(stream.create_time()) + limits::kUncommittedStream;
  }
  return absl::FromUnixMicros(stream.used_time()) +
         (stream.type() == Record::BUFFERED ? limits::kIdleBufferedStream : limits::kIdleStream);
}

absl::StatusOr<Record> Read(Table& table, uint64_t id, absl::Time now) {
  ASSIGN_OR_RETURN(const auto value,
                   table.environment().store.Get(keys::Streams(table.id()).Number(id)));
  if (!value) return errors::StreamNotFound();
  ASSIGN_OR_RETURN(Record stream, storage::ParseRecord<Record>(*value));
  if (ExpiryOf(stream) <= now) return errors::StreamNotFound();
  return stream;
}

void Stage(const Table& table, uint64_t id, Record& stream, absl::Time now, storage::Batch& batch) {
  stream.set_used_time(absl::ToUnixMicros(now));
  batch.Put(keys::Streams(table.id()).Number(id), stream.SerializeAsString());
}

// Stores what `change(stream, transaction, batch)` makes of a stream, and returns the result.
template <typename Change>
absl::StatusOr<Record> Update(Table& table, uint64_t id, Change change) {
  storage::Batch batch;
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(table, batch));
  ASSIGN_OR_RETURN(Record stream, Read(table, id, transaction.now()));
  RETURN_IF_ERROR(change(stream, transaction, batch));
  Stage(table, id, stream, transaction.now(), batch);
  RETURN_IF_ERROR(transaction.Commit());
  return stream;
}

stored::Entry EntryFor(int64_t rows, int64_t bytes, std::optional<Partition> partition) {
  stored::Entry entry;
  entry.set_rows(rows);
  entry.set_bytes(bytes);
  if (partition) entry.set_partition(*partition);
  return entry;
}

std::optional<Partition> PartitionOf(const Record& stream) {
  return stream.has_partition() ? std::optional(stream.partition()) : std::nullopt;
}

// Makes the stream's rows before `end` visible.
void Reveal(uint64_t id, Record& stream, int64_t end, Table::Transaction& transaction) {
  const int64_t rows = end - stream.revealed_rows();
  if (rows == 0) return;
  stored::Entry entry =
      EntryFor(rows, stream.bytes() / stream.rows() * rows + 1, PartitionOf(stream));
  entry.set_stream_id(id);
  entry.set_first_offset(stream.revealed_rows());
  transaction.Reveal(std::move(entry));
  stream.set_revealed_rows(end);
  stream.set_revealed_until(transaction.next_ordinal());
}

absl::Status CheckCommittable(const Record& stream) {
  if (stream.type() != Record::PENDING) return errors::StreamNotPending();
  if (stream.has_commit_time()) return errors::StreamAlreadyCommitted();
  return stream.finalized() ? absl::OkStatus() : errors::StreamNotFinalized();
}

}  // namespace

absl::StatusOr<std::optional<Partition>> StreamingPartition(const TableDefinition& table,
                                                            const TableName& name, absl::Time now) {
  RETURN_IF_ERROR(CheckWritable(table));
  if (!name.decorator) return std::nullopt;
  const Partitioning& partitioning = table.partitioning;
  if (partitioning.unit != Partitioning::Unit::kDay || partitioning.column) {
    return InvalidArgument(
        "Streaming to a partition decorator needs a table that is partitioned "
        "daily by ingestion time, which ",
        name.Id(), " is not.");
  }
  const auto partition = partitioning.Parse(*name.decorator);
  if (!partition || *partition >= kUnpartitioned) {
    return InvalidArgument("Invalid partition decorator \"", Excerpt(*name.decorator),
                           "\": expected YYYYMMDD.");
  }
  const int64_t days_ahead =
      (*partition - partitioning.PartitionOf(absl::ToUnixMicros(now))) / kMicrosPerDay;
  if (days_ahead >= -limits::kDecoratorDaysBack && days_ahead <= limits::kDecoratorDaysAhead)
    return partition;
  return InvalidArgument(
      "The destination table's partition ", name.table, "$", *name.decorator,
      " is outside the allowed bounds. You can only stream to partitions within ",
      limits::kDecoratorDaysBack, " days in the past and ", limits::kDecoratorDaysAhead,
      " days in the future relative to the current date.");
}

absl::Status AppendToTable(Table& table, NewRows rows, std::optional<Partition> partition,
                           storage::Batch& batch, const InsertIds::Hashes& insert_ids) {
  RETURN_IF_ERROR(CheckWritable(*table.definition()));
  std::unique_lock<std::mutex> keys_lock;
  std::unique_ptr<ChangeSet> changes;
  if (!rows.changes.empty()) {
    keys_lock = table.LockKeys();
    ASSIGN_OR_RETURN(changes, ChangeSet::Prepare(table, rows));
  }
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(table, batch));
  if (changes != nullptr) RETURN_IF_ERROR(changes->Stage(transaction, batch));
  if (rows.by_insert_all && rows.count > 0)
    ProtectInsertedRows(table, transaction, rows.count, batch);
  if (!insert_ids.empty()) {
    table.insert_ids().Stage(insert_ids, transaction.now(), transaction.next_ordinal(), batch);
    transaction.RemindAt(transaction.now() + limits::kInsertIdMemory);
  }
  stored::Entry entry = EntryFor(rows.count, std::ssize(rows.block), partition);
  transaction.Reveal(std::move(entry), std::move(rows.block));
  RETURN_IF_ERROR(transaction.Commit());
  if (!insert_ids.empty()) table.insert_ids().Remember(insert_ids, transaction.now());
  return absl::OkStatus();
}

absl::StatusOr<WriteStream> CreateStream(Table& table, Record::Type type,
                                         std::optional<Partition> partition) {
  ASSIGN_OR_RETURN(const uint64_t id, table.environment().store.NewId());
  storage::Batch batch;
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(table, batch));
  Record stream;
  stream.set_type(type);
  stream.set_create_time(absl::ToUnixMicros(transaction.now()));
  if (type == Record::COMMITTED) stream.set_commit_time(stream.create_time());
  if (partition) stream.set_partition(*partition);
  Stage(table, id, stream, transaction.now(), batch);
  transaction.RemindAt(ExpiryOf(stream));
  RETURN_IF_ERROR(transaction.Commit());
  return WriteStream{id, std::move(stream)};
}

absl::StatusOr<Record> GetStream(Table& table, uint64_t id) {
  return Read(table, id, table.environment().runtime.clock.Now());
}

absl::StatusOr<std::deque<WriteStream>> ListStreams(const View& view, absl::Time now, size_t most) {
  std::deque<WriteStream> streams;
  RETURN_IF_ERROR(
      view.store->ForEach(keys::Streams(view.table_id).All(),
                          [&](std::string_view key, std::string_view value) -> absl::Status {
                            ASSIGN_OR_RETURN(Record stream, storage::ParseRecord<Record>(value));
                            if (ExpiryOf(stream) > now)
                              streams.push_back({keys::Key::NumberAt(key, 1), std::move(stream)});
                            if (streams.size() > most) streams.pop_front();
                            return absl::OkStatus();
                          }));
  return streams;
}

absl::Status CheckAppendable(const Record& stream, std::optional<int64_t> offset) {
  if (stream.finalized()) return errors::StreamFinalized();
  if (offset && *offset < stream.rows()) return errors::OffsetAlreadyExists(stream.rows(), *offset);
  if (offset && *offset > stream.rows()) return errors::OffsetOutOfRange(stream.rows(), *offset);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> AppendToStream(Table& table, uint64_t id, std::optional<int64_t> offset,
                                       NewRows rows) {
  const auto append = [&](Record& stream, Table::Transaction& transaction, storage::Batch& batch) {
    RETURN_IF_ERROR(CheckAppendable(stream, offset));
    stored::Entry entry = EntryFor(rows.count, std::ssize(rows.block), PartitionOf(stream));
    stream.set_rows(stream.rows() + entry.rows());
    stream.set_bytes(stream.bytes() + entry.bytes());
    if (stream.type() == Record::COMMITTED) {
      transaction.Reveal(std::move(entry), std::move(rows.block));
    } else {
      batch.Put(keys::StreamRows(table.id()).Number(id).Number(stream.rows()),
                WithEntry(std::move(rows.block), entry));
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const Record stream, Update(table, id, append));
  return stream.rows() - rows.count;
}

absl::StatusOr<int64_t> FinalizeStream(Table& table, uint64_t id) {
  const auto finalize = [](Record& stream, Table::Transaction&, storage::Batch&) {
    stream.set_finalized(true);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const Record stream, Update(table, id, finalize));
  return stream.rows();
}

absl::Status FlushStream(Table& table, uint64_t id, int64_t offset) {
  const auto flush = [&](Record& stream, Table::Transaction& transaction, storage::Batch&) {
    if (stream.type() != Record::BUFFERED)
      return InvalidArgument("Only a BUFFERED stream can be flushed.");
    if (offset >= stream.rows()) return errors::FlushBeyondEnd(offset);
    if (offset + 1 < stream.revealed_rows())
      return errors::AlreadyFlushed(offset, stream.revealed_rows() - 1);
    Reveal(id, stream, offset + 1, transaction);
    return absl::OkStatus();
  };
  return Update(table, id, flush).status();
}

absl::StatusOr<CommitOutcome> CommitStreams(Table& table, std::span<const uint64_t> ids) {
  storage::Batch batch;
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(table, batch));
  CommitOutcome outcome{transaction.now()};
  absl::flat_hash_set<uint64_t> seen;
  for (const uint64_t id : ids) {
    absl::StatusOr<Record> stream =
        id == 0 ? errors::StreamNotPending() : Read(table, id, transaction.now());
    if (!stream.ok() && errors::StorageErrorOf(stream.status()).empty()) return stream.status();
    outcome.refusals.push_back(stream.ok() ? CheckCommittable(*stream) : stream.status());
    if (!outcome.refusals.back().ok()) outcome.time.reset();
    if (!outcome.time || !seen.insert(id).second) continue;
    stream->set_commit_time(absl::ToUnixMicros(transaction.now()));
    Reveal(id, *stream, stream->rows(), transaction);
    Stage(table, id, *stream, transaction.now(), batch);
  }
  if (outcome.time) RETURN_IF_ERROR(transaction.Commit());
  return outcome;
}

absl::StatusOr<absl::Time> SweepExpiredStreams(Table& table, absl::Time now) {
  // The view is taken after `now`, so a stream that it shows as expired cannot be used again.
  ASSIGN_OR_RETURN(const View view, table.Pin());
  absl::Time next = absl::InfiniteFuture();
  storage::Batch batch;
  std::vector<Leftover> leftovers;
  RETURN_IF_ERROR(view.store->ForEach(
      keys::Streams(table.id()).All(),
      [&](std::string_view key, std::string_view value) -> absl::Status {
        ASSIGN_OR_RETURN(const Record stream, storage::ParseRecord<Record>(value));
        // The buffer may still point at its rows.
        if (ExpiryOf(stream) <= now && stream.revealed_until() <= view.progress.extracted_end()) {
          batch.Delete(key);
          const keys::Key blocks = keys::StreamRows(table.id()).Number(keys::Key::NumberAt(key, 1));
          leftovers.push_back({blocks.All(), 0, 0, stream.revealed_until()});
        } else {
          next = std::min(next, std::max(ExpiryOf(stream), now + kTimeBetweenSweeps));
        }
        return absl::OkStatus();
      }));

  if (batch.empty()) return next;
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(table, batch));
  transaction.Retire(leftovers);
  RETURN_IF_ERROR(transaction.Commit());
  return next;
}

}  // namespace sluice::bigquery
