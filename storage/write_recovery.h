#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>

#include <rocksdb/db.h>
#include <rocksdb/listener.h>

namespace sluice::storage {

// Lets writes go on once the disk takes them again. Left to itself, RocksDB refuses every write
// after most failures, and polls a full disk until it has tens of megabytes free. Thread-safe.
class WriteRecovery final : public rocksdb::EventListener {
 public:
  bool needed() const { return failures_ != cured_; }
  // Comes before each write, so that nothing polls. It is two loads unless a write has failed.
  void MaybeResume(rocksdb::DB& db) {
    if (needed()) Resume(db);
  }

  // Comes before `db` is closed.
  void Stop(rocksdb::DB& db);

  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override;
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason reason, rocksdb::Status error,
                            bool* auto_recovery) override;

 private:
  using Time = std::chrono::steady_clock::time_point;

  void Resume(rocksdb::DB& db);
  // Gives the earliest time for the next.
  Time Attempt(rocksdb::DB& db);

  std::atomic<uint64_t> failures_ = 0;
  std::atomic<uint64_t> cured_ = 0;  // How many of them came before the last recovery.
  std::atomic<bool> announced_ = false;
  std::mutex mutex_;
  std::future<Time> attempt_;
  Time patience_ends_;
  Time next_attempt_;
};

}  // namespace sluice::storage
