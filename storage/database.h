#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <rocksdb/db.h>

#include "storage/data_folder.h"
#include "storage/store.h"
#include "storage/write_recovery.h"

namespace sluice::storage {

absl::Status ToStatus(const rocksdb::Status& status);

// Store::Open, with RocksDB's files reached through `env`, which a test can make fail.
absl::StatusOr<std::unique_ptr<Store>> OpenStore(const Store::Options& options, rocksdb::Env& env);

// An open, tuned RocksDB with one column family for each key family.
class Database {
 public:
  static absl::StatusOr<std::unique_ptr<Database>> Open(const Store::Options& options,
                                                        rocksdb::Env& env);
  ~Database();

  rocksdb::DB& db() const { return *db_; }
  const std::vector<rocksdb::ColumnFamilyHandle*>& families() const { return families_; }
  rocksdb::ColumnFamilyHandle* FamilyOf(std::string_view key) const {
    return families_[key.starts_with(Key::kBulkFamily) ? 1 : 0];
  }

  // `snapshot` is null for the latest state.
  std::unique_ptr<Cursor> Scan(KeyRange range, const rocksdb::Snapshot* snapshot) const;
  absl::StatusOr<std::optional<std::string>> LastKey(KeyRange range,
                                                     const rocksdb::Snapshot* snapshot) const;
  absl::StatusOr<std::optional<std::string>> Get(std::string_view key,
                                                 const rocksdb::Snapshot* snapshot) const;
  rocksdb::Status Write(const rocksdb::WriteOptions& options, rocksdb::WriteBatch& batch) const {
    recovery_->MaybeResume(*db_);
    return db_->Write(options, &batch);
  }
  void SyncLog() const;

 private:
  Database() = default;

  std::unique_ptr<DataFolder> folder_;        // Null in memory.
  std::unique_ptr<rocksdb::Env> memory_env_;  // Null on disk.
  const std::shared_ptr<WriteRecovery> recovery_ = std::make_shared<WriteRecovery>();
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> families_;
};

}  // namespace sluice::storage
