#include "storage/write_recovery.h"

#include <algorithm>
#include <thread>

#include <rocksdb/convenience.h>
#include <rocksdb/env.h>

#include "server/common/log.h"
#include "storage/database.h"

namespace sluice::storage {
namespace {

using Severity = rocksdb::Status::Severity;

// A recovery writes out all that is in memory, and other writers wait for it. So one that fails
// is followed by a pause of at least this, and of twice its own length.
constexpr std::chrono::steady_clock::duration kShortestPause = std::chrono::seconds(1);
// Writers hold locks that readers need, so after this they are refused while the recovery goes on.
constexpr std::chrono::seconds kLongestWait(10);

// RocksDB 11.8 loses count of a flush that starts while writes are stopped, and its next recovery
// then waits for ever. So one that has been scheduled is given time to start before they stop.
void LetFlushStart() {
  constexpr int kMostTries = 50;
  bool queued = true;
  for (int tries = 0; queued && tries < kMostTries; ++tries) {
    queued = rocksdb::Env::Default()->GetThreadPoolQueueLen(rocksdb::Env::HIGH) > 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

bool TakesWrites(rocksdb::DB& db) {
  const std::string path = db.GetName() + "/PROBE";
  const bool written = rocksdb::WriteStringToFile(db.GetEnv(), "?", path, true).ok();
  db.GetEnv()->DeleteFile(path).PermitUncheckedError();
  return written;
}

}  // namespace

void WriteRecovery::OnBackgroundError(rocksdb::BackgroundErrorReason reason,
                                      rocksdb::Status* error) {
  // Writes can go on without a compaction, which RocksDB tries again.
  if (error->IsIOError() && reason == rocksdb::BackgroundErrorReason::kCompaction) {
    *error = rocksdb::Status(*error, Severity::kSoftError);
    return;
  }
  // A hard error is the worst that can be resumed from. That is safe after any failure to write,
  // since it replaces the log and the manifest, and trusts nothing that was on its way to them.
  if (error->IsIOError()) {
    *error = rocksdb::Status(*error, Severity::kHardError);
    if (reason == rocksdb::BackgroundErrorReason::kWriteCallback && !needed()) LetFlushStart();
    ++failures_;
  }
  if (!announced_.exchange(true)) log::Error(ToStatus(*error).message());
}

void WriteRecovery::OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/,
                                         rocksdb::Status /*error*/, bool* auto_recovery) {
  *auto_recovery = false;
}

void WriteRecovery::Resume(rocksdb::DB& db) {
  const std::lock_guard lock(mutex_);
  if (!attempt_.valid()) {
    const auto now = std::chrono::steady_clock::now();
    if (!needed() || now < next_attempt_ || !TakesWrites(db)) return;
    patience_ends_ = now + kLongestWait;
    attempt_ = std::async(std::launch::async, [this, &db] { return Attempt(db); });
  }
  if (attempt_.wait_until(patience_ends_) == std::future_status::ready)
    next_attempt_ = attempt_.get();
}

WriteRecovery::Time WriteRecovery::Attempt(rocksdb::DB& db) {
  // Were a compaction to fail during the recovery, that would end with its flush yet to start.
  if (db.PauseBackgroundWork().ok()) db.ContinueBackgroundWork().PermitUncheckedError();
  const uint64_t failures = failures_;
  const Time start = std::chrono::steady_clock::now();
  if (db.Resume().ok()) {
    if (announced_.exchange(false)) log::Info("The data folder takes writes again");
    cured_ = failures;
    return start;
  }
  const Time end = std::chrono::steady_clock::now();
  return end + std::max(kShortestPause, 2 * (end - start));
}

void WriteRecovery::Stop(rocksdb::DB& db) {
  const std::lock_guard lock(mutex_);
  if (!attempt_.valid()) return;
  rocksdb::CancelAllBackgroundWork(&db);
  attempt_.wait();
}

}  // namespace sluice::storage
