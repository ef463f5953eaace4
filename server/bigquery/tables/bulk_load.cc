#include "server/bigquery/tables/bulk_load.h"

#include <numeric>

#include <arrow/buffer.h>
#include <arrow/type.h>

#include "server/bigquery/errors.h"
#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/tables/changes.h"
#include "server/bigquery/tables/maintenance.h"
#include "server/bigquery/tables/run_writer.h"
#include "server/common/log.h"
#include "server/common/status.h"

namespace sluice::bigquery {
namespace {

void StageErasure(uint64_t table_id, uint64_t run_id, storage::Batch& batch) {
  batch.Delete(keys::LoadingRuns().Number(table_id).Number(run_id));
  batch.DeleteRange(keys::Segments(table_id).Number(run_id).All());
}

}  // namespace

BulkLoad::BulkLoad(std::shared_ptr<Table> table, std::shared_ptr<const TableDefinition> definition,
                   std::optional<Partition> partition)
    : table_(std::move(table)),
      schema_version_(definition->schema_version),
      view_{.table_id = table_->id(), .definition = std::move(definition)},
      partition_(partition),
      started_(table_->environment().runtime.clock.Now()) {}

BulkLoad::~BulkLoad() {
  if (storing_.valid()) storing_.wait();
  storage::Batch batch;
  for (const uint64_t id : uncommitted_ids_) StageErasure(view_.table_id, id, batch);
  if (const absl::Status erased = table_->environment().store.Write(batch); !erased.ok())
    log::Error(erased.message());
}

absl::Status BulkLoad::Add(NewRows rows) {
  if (storing_.valid()) RETURN_IF_ERROR(storing_.get());
  if (rows.count > 0)
    storing_ = std::async(std::launch::async, &BulkLoad::Store, this, std::move(rows));
  return absl::OkStatus();
}

absl::Status BulkLoad::Store(NewRows rows) {
  const TableDefinition& table = *view_.definition;
  if (table_->closed()) return absl::AbortedError("The table was replaced or deleted.");
  const auto schema = ArrowSchema(table.fields);
  const auto block = arrow::Buffer::FromString(std::move(rows.block));
  ASSIGN_OR_RETURN(auto columns,
                   ReadColumns({&block, 1}, table.fields, schema->fields(), rows.count));
  std::vector<Chunk> chunks(1);
  Chunk& chunk = chunks.front();
  chunk.rows = arrow::RecordBatch::Make(schema, rows.count, std::move(columns));
  chunk.ordinals.resize(rows.count);
  std::iota(chunk.ordinals.begin(), chunk.ordinals.end(), 0);
  chunk.visible_times.resize(rows.count, absl::ToUnixMicros(started_));
  chunk.partitions.resize(rows.count,
                          partition_ && !table.partitioning.column ? *partition_ : kUnpartitioned);

  storage::Store& store = table_->environment().store;
  ASSIGN_OR_RETURN(const uint64_t id, store.NewId());
  uncommitted_ids_.push_back(id);
  RETURN_IF_ERROR(store.Put(keys::LoadingRuns().Number(view_.table_id).Number(id), ""));
  // A row outside the decorator's partition is an error even if its own has expired.
  const absl::Time now = partition_ ? absl::InfinitePast() : started_;
  ASSIGN_OR_RETURN(stored::Run run, WriteSegments(store, view_, id, std::move(chunks), now, true));
  for (const stored::Run::Segment& segment : run.segments()) {
    if (partition_ && segment.partition() != *partition_) {
      return InvalidArgument(
          "Some rows belong to different partitions rather than the destination partition.");
    }
    partitions_.insert(segment.partition());
  }
  if (partitions_.size() > limits::kPartitionsPerJob) {
    return errors::WithReason("resourcesExceeded",
                              absl::StrCat("Too many partitions produced by the job, allowed ",
                                           limits::kPartitionsPerJob, "."));
  }
  run.set_end(rows.count);
  if (run.segments_size() > 0) runs_.push_back(std::move(run));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> BulkLoad::Finish() {
  RETURN_IF_ERROR(Add({}));
  int64_t bytes = 0;
  for (const stored::Run& run : runs_) {
    for (const stored::Run::Segment& segment : run.segments()) bytes += segment.billed_bytes();
  }
  return bytes;
}

absl::Status BulkLoad::Commit(Disposition disposition, storage::Batch& batch) {
  // Runs come before the buffer, so it must be empty. Appends wait only for the last of it.
  RETURN_IF_ERROR(ExtractBuffer(*table_));
  const auto runs_lock = table_->LockRuns();
  const auto keys_lock = table_->LockKeys();
  storage::Batch pending;
  ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(*table_, pending));
  RETURN_IF_ERROR(EmptyBuffer(*table_, transaction, pending));
  pending = std::move(batch);

  ASSIGN_OR_RETURN(const View view, transaction.Pin());
  if (view.definition->schema_version > schema_version_)
    return absl::AbortedError("The table's schema changed during the load.");
  if (view.definition->schema_version < schema_version_) transaction.Redefine(view_.definition);
  if (disposition == Disposition::kOnlyIfEmpty) {
    ASSIGN_OR_RETURN(const int64_t rows, CountRows(view, partition_));
    if (rows > 0) return errors::TableExists(view.definition->name);
  } else if (disposition == Disposition::kReplace) {
    ASSIGN_OR_RETURN(
        const auto leftovers,
        StagePartitionErasure(
            view, [&](Partition other) { return partition_.value_or(other) == other; }, pending));
    NoteErasure(transaction, leftovers);
    transaction.ChangeProgress().set_mutations(view.progress.mutations() + 1);
    if (!partition_) StageIndexReset(*table_, transaction, pending);
  }

  for (stored::Run& run : runs_) {
    run.set_begin(transaction.next_ordinal());
    run.set_last_visible_time(transaction.RevealRun(run.end()));
    run.set_end(transaction.next_ordinal());
    pending.Put(keys::Runs(view.table_id).Number(run.end()), run.SerializeAsString());
  }
  for (const uint64_t id : uncommitted_ids_)
    pending.Delete(keys::LoadingRuns().Number(view.table_id).Number(id));
  if (!partitions_.empty())
    transaction.RemindAt(view.definition->partitioning.ExpiryOf(*partitions_.begin()));
  RETURN_IF_ERROR(transaction.Commit());
  uncommitted_ids_.clear();
  return absl::OkStatus();
}

absl::Status BulkLoad::SweepOrphans(storage::Store& store) {
  storage::Batch batch;
  RETURN_IF_ERROR(
      store.ForEach(keys::LoadingRuns().All(), [&](std::string_view key, std::string_view) {
        StageErasure(keys::Key::NumberAt(key, 0), keys::Key::NumberAt(key, 1), batch);
        return absl::OkStatus();
      }));
  return store.Write(batch);
}

}  // namespace sluice::bigquery
