#include "storage/write_recovery.h"

#include <algorithm>

#include <rocksdb/env.h>

#include "server/common/log.h"
#include "storage/database.h"

namespace sluice::storage {
namespace {

using Severity = rocksdb::Status::Severity;

// A recovery writes out all that is in memory, and other writers wait for it. So one that fails
// is followed by a pause of at least this, and of several times its own length.
constexpr std::chrono::steady_clock::duration kShortestPause = std::chrono::seconds(1);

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
  const uint64_t failures = failures_;
  const auto start = std::chrono::steady_clock::now();
  if (failures == cured_ || start < next_attempt_ || !TakesWrites(db)) return;
  if (db.Resume().ok()) {
    cured_ = failures;
    if (announced_.exchange(false)) log::Info("The data folder takes writes again");
    return;
  }
  const auto end = std::chrono::steady_clock::now();
  next_attempt_ = end + std::max(kShortestPause, 5 * (end - start));
}

}  // namespace sluice::storage
