#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "storage/database.h"
#include "storage/delayed_job.h"

namespace sluice::storage {

// Gives back the disk space behind deletions, which RocksDB would keep until later writes happened
// to compact it. Thread-safe.
class SpaceReclaimer {
 public:
  explicit SpaceReclaimer(const Database& database);
  ~SpaceReclaimer() { stopping_ = true; }

  // Adds a note to the batch that deletes a large range, so that a restart still reclaims it.
  //   note key := Meta("sr") range_begin      value := range_end
  void StageNote(const KeyRange& range, rocksdb::WriteBatch& batch) const;
  // Called once the deletion has been written.
  void OnDeleted(KeyRange range);

 private:
  using EndByBegin = std::map<std::string, std::string>;

  static void Merge(KeyRange range, EndByBegin& ranges);
  uint64_t BytesOnDisk(const std::string& begin, const std::string& end) const;
  void FlushIfWorthwhile() const;
  bool Compact(const KeyRange& span);
  void ForgetNotes(const KeyRange& span) const;
  void Reclaim();

  const Database& database_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  EndByBegin deleted_;
  DelayedJob job_;
};

}  // namespace sluice::storage
