#include "server/bigquery/tables/mutation.h"

#include <algorithm>

#include "server/bigquery/tables/changes.h"
#include "server/bigquery/tables/deletions.h"
#include "server/bigquery/tables/maintenance.h"
#include "server/common/status.h"

namespace sluice::bigquery {
namespace {

constexpr absl::Duration kProtection = absl::Minutes(30);
// Requests this close in time share a range, so that the record of a table stays small.
constexpr absl::Duration kProtectionStep = absl::Minutes(1);
constexpr absl::Duration kTimeToPurge = absl::Seconds(10);

bool Protects(const stored::Progress::Protected& range, absl::Time now) {
  return now < absl::FromUnixMicros(range.last_time()) + kProtection;
}

absl::Status Stage(const Mutation& mutation, Table::Transaction& transaction,
                   storage::Batch& batch) {
  const View& view = mutation.view;
  const stored::Progress& progress = transaction.progress();
  if (mutation.exclusive) {
    // A truncation drops whole runs, so none may hold a row that was appended since its view.
    if (progress.mutations() != view.progress.mutations() ||
        progress.indexed_end() != view.progress.indexed_end() ||
        (mutation.truncates && progress.extracted_end() > view.end)) {
      return absl::AbortedError(
          absl::StrCat("Transaction is aborted due to concurrent update against table ",
                       view.definition->name.Id(), "."));
    }
    transaction.ChangeProgress().set_mutations(progress.mutations() + 1);
  }
  std::vector<int64_t> hidden;
  if (mutation.truncates) {
    batch.DeleteRange(keys::Runs(view.table_id).All());
    // Run by run, because a load may be writing segments of its own.
    RETURN_IF_ERROR(ForEachRun(*transaction.Pin(), 0, [&](const stored::Run& run) {
      batch.DeleteRange(keys::Segments(view.table_id).Number(run.id()).All());
      return true;
    }));
    batch.DeleteRange(keys::Replaced(view.table_id).All());
    for (int64_t ordinal = progress.extracted_end(); ordinal < view.end; ++ordinal) {
      hidden.push_back(ordinal);
    }
    StageIndexReset(*mutation.table, transaction, batch);
  }
  for (const int64_t row : mutation.deleted) {
    if (row >= view.end || !mutation.truncates)
      hidden.push_back(row < view.end ? row : row - view.end + transaction.next_ordinal());
  }
  if (mutation.truncates || !mutation.deleted.empty()) {
    RETURN_IF_ERROR(StageDeletions(*mutation.table, std::move(hidden), true, batch));
    transaction.StartEpoch();
    transaction.ChangeProgress().set_erased_time(absl::ToUnixMicros(transaction.now()));
    transaction.ChangeProgress().set_has_changes(true);
    transaction.RemindAt(transaction.now() + kTimeToPurge);
  }
  for (const Mutation::Block& block : mutation.added) {
    stored::Entry entry;
    entry.set_rows(block.rows.count);
    entry.set_bytes(std::ssize(block.rows.block));
    if (block.partition) entry.set_partition(*block.partition);
    transaction.Reveal(entry, block.rows.block);
  }
  // The first table to commit writes the batch for all.
  batch.Put(keys::Progress(view.table_id), progress.SerializeAsString());
  return absl::OkStatus();
}

}  // namespace

absl::Status CommitMutations(std::span<const Mutation* const> mutations, storage::Batch& batch) {
  std::vector<const Mutation*> ordered(mutations.begin(), mutations.end());
  std::ranges::sort(ordered, {}, [](const Mutation* mutation) { return mutation->table->id(); });
  std::vector<std::unique_lock<std::mutex>> locks;
  for (const Mutation* mutation : ordered) {
    if (!mutation->truncates) continue;
    locks.push_back(mutation->table->LockRuns());
    locks.push_back(mutation->table->LockKeys());
  }
  std::vector<Table::Transaction> transactions;
  for (const Mutation* mutation : ordered) {
    ASSIGN_OR_RETURN(auto transaction, Table::Transaction::Begin(*mutation->table, batch));
    RETURN_IF_ERROR(Stage(*mutation, transaction, batch));
    transactions.push_back(std::move(transaction));
  }
  for (Table::Transaction& transaction : transactions) {
    RETURN_IF_ERROR(transaction.Commit());
    batch = {};
  }
  return absl::OkStatus();
}

absl::Status Settle(Table& table) { return ExtractBuffer(table); }

void ProtectInsertedRows(Table::Transaction& transaction, int64_t count) {
  const absl::Time now = transaction.now();
  auto& ranges = *transaction.ChangeProgress().mutable_protected_rows();
  while (!ranges.empty() && !Protects(ranges[0], now)) ranges.erase(ranges.begin());
  if (ranges.empty() ||
      now >= absl::FromUnixMicros(ranges.rbegin()->first_time()) + kProtectionStep) {
    ranges.Add()->set_begin(transaction.next_ordinal());
    ranges.rbegin()->set_first_time(absl::ToUnixMicros(now));
  }
  ranges.rbegin()->set_end(transaction.next_ordinal() + count);
  ranges.rbegin()->set_last_time(absl::ToUnixMicros(now));
}

absl::Status CheckMutable(const Mutation& mutation, absl::Time now) {
  const TableName& name = mutation.view.definition->name;
  const std::string table =
      absl::StrCat(name.parent.project, ".", name.parent.dataset, ".", name.table);
  if (mutation.exclusive && !mutation.truncates && mutation.view.progress.indexed_end() > 0) {
    return InvalidArgument("UPDATE, DELETE or MERGE DML statement over table ", table,
                           " is not supported, because the table uses change data capture.");
  }
  for (const stored::Progress::Protected& range : mutation.view.progress.protected_rows()) {
    const auto inside = [&](int64_t row) { return row >= range.begin() && row < range.end(); };
    if (Protects(range, now) &&
        (mutation.truncates || std::ranges::any_of(mutation.deleted, inside))) {
      return InvalidArgument("UPDATE or DELETE statement over table ", table,
                             " would affect rows in the streaming buffer, which is not supported");
    }
  }
  return absl::OkStatus();
}

}  // namespace sluice::bigquery
