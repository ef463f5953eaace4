#include <mutex>

#include <absl/strings/numbers.h>

#include "server/common/status.h"
#include "storage/database.h"
#include "storage/delayed_job.h"
#include "storage/space_reclaimer.h"
#include "storage/store.h"

namespace sluice::storage {
namespace {

// Range deletions slow every later read, so a range with up to this many keys is deleted by key.
constexpr size_t kMostKeysDeletedSingly = 64;
// Ids are reserved this many at a time; a restart skips what was left.
constexpr uint64_t kIdsPerReservation = 1 << 20;

// value := the first id that has not been reserved, in decimal
Key ReservedIdsKey() { return Key::Meta("si"); }

// Reads from `snapshot`, or from the latest state where that is null.
template <typename Interface>
class DatabaseReader : public Interface {
 public:
  DatabaseReader(std::shared_ptr<const Database> database, const rocksdb::Snapshot* snapshot)
      : database_(std::move(database)), snapshot_(snapshot) {}
  ~DatabaseReader() override {
    if (snapshot_ != nullptr) database_->db().ReleaseSnapshot(snapshot_);
  }

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) const override {
    return database_->Get(key, snapshot_);
  }
  std::unique_ptr<Cursor> Scan(KeyRange range) const override {
    return database_->Scan(std::move(range), snapshot_);
  }
  absl::StatusOr<std::optional<std::string>> LastKey(KeyRange range) const override {
    return database_->LastKey(std::move(range), snapshot_);
  }

 protected:
  const std::shared_ptr<const Database> database_;

 private:
  const rocksdb::Snapshot* const snapshot_;
};

}  // namespace

class RocksStore final : public DatabaseReader<Store> {
 public:
  RocksStore(std::shared_ptr<const Database> database, bool sync, uint64_t next_id)
      : DatabaseReader(std::move(database), nullptr),
        next_id_(next_id),
        first_unreserved_id_(next_id),
        reclaimer_(*database_),
        log_sync_(std::chrono::milliseconds(700), [this] { database_->SyncLog(); }) {
    write_options_.sync = sync;
  }

  absl::Status Write(const Batch& batch) override {
    if (batch.empty()) return absl::OkStatus();
    size_t size = 16;
    for (const Batch::Change& change : batch.changes_) {
      size += change.key.size() + change.operand.size() + change.borrowed.size() + 16;
    }
    rocksdb::WriteBatch writes(size);

    std::vector<KeyRange> deleted;
    for (const Batch::Change& change : batch.changes_) {
      if (change.kind != Batch::Kind::kDeleteRange) continue;
      RETURN_IF_ERROR(StageRangeDeletion({change.key, change.operand}, writes, deleted));
    }
    for (const Batch::Change& change : batch.changes_) {
      rocksdb::ColumnFamilyHandle* const family = database_->FamilyOf(change.key);
      if (change.kind == Batch::Kind::kPut) {
        RETURN_IF_ERROR(ToStatus(writes.Put(family, change.key, change.operand)));
      } else if (change.kind == Batch::Kind::kPutBorrowed) {
        RETURN_IF_ERROR(ToStatus(writes.Put(family, change.key, change.borrowed)));
      } else if (change.kind == Batch::Kind::kDelete) {
        RETURN_IF_ERROR(ToStatus(writes.Delete(family, change.key)));
        if (change.key.front() == Key::kBulkFamily)
          deleted.push_back({change.key, change.key + '\0'});
      }
    }

    RETURN_IF_ERROR(ToStatus(database_->Write(write_options_, writes)));
    if (!write_options_.sync) log_sync_.Request();
    for (KeyRange& range : deleted) reclaimer_.OnDeleted(std::move(range));
    return absl::OkStatus();
  }

  std::shared_ptr<const Reader> Snapshot() const override {
    return std::make_shared<DatabaseReader<Reader>>(database_, database_->db().GetSnapshot());
  }

  absl::StatusOr<uint64_t> NewIds(uint64_t count) override {
    const std::lock_guard lock(id_mutex_);
    if (next_id_ + count > first_unreserved_id_) {
      const uint64_t end = next_id_ + count + kIdsPerReservation;
      RETURN_IF_ERROR(Put(ReservedIdsKey(), absl::StrCat(end)));
      first_unreserved_id_ = end;
    }
    return std::exchange(next_id_, next_id_ + count);
  }

 private:
  absl::Status StageRangeDeletion(KeyRange range, rocksdb::WriteBatch& writes,
                                  std::vector<KeyRange>& deleted) {
    std::vector<std::string> keys;
    const std::unique_ptr<Cursor> cursor = Scan(range);
    while (keys.size() <= kMostKeysDeletedSingly && cursor->Next())
      keys.emplace_back(cursor->key());
    RETURN_IF_ERROR(cursor->status());
    if (keys.empty()) return absl::OkStatus();

    rocksdb::ColumnFamilyHandle* const family = database_->FamilyOf(range.begin);
    if (keys.size() <= kMostKeysDeletedSingly) {
      for (const std::string& key : keys) RETURN_IF_ERROR(ToStatus(writes.Delete(family, key)));
    } else {
      // Starting at the first live key keeps clear of earlier range deletions.
      RETURN_IF_ERROR(ToStatus(writes.DeleteRange(family, keys.front(), range.end)));
      reclaimer_.StageNote(range, writes);
    }
    deleted.push_back(std::move(range));
    return absl::OkStatus();
  }

  rocksdb::WriteOptions write_options_;
  std::mutex id_mutex_;
  uint64_t next_id_;
  uint64_t first_unreserved_id_;
  SpaceReclaimer reclaimer_;
  DelayedJob log_sync_;
};

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const Options& options) {
  return OpenStore(options, *rocksdb::Env::Default());
}

absl::StatusOr<std::unique_ptr<Store>> OpenStore(const Store::Options& options, rocksdb::Env& env) {
  ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Open(options, env));
  ASSIGN_OR_RETURN(const auto reserved, database->Get(ReservedIdsKey(), nullptr));
  uint64_t next_id = 0;
  if (!absl::SimpleAtoi(reserved.value_or("1"), &next_id)) {
    return absl::DataLossError("The stored id counter is damaged.");
  }
  return std::make_unique<RocksStore>(std::move(database), options.sync, next_id);
}

}  // namespace sluice::storage
