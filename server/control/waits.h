#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include <absl/container/flat_hash_set.h>

#include "server/common/runtime.h"
#include "server/common/wakers.h"
#include "server/transport/call.h"

namespace sluice::control {

// Calls that are answered once something holds. They take no thread meanwhile. Thread-safe.
class Waits {
 public:
  // Runs on a worker, and gives the reply. DEADLINE_EXCEEDED means "not yet": its message says what
  // is outstanding, and the waker will be called when that may have changed.
  using Probe = std::function<absl::StatusOr<std::string>(const Waker&)>;

  explicit Waits(Runtime& runtime) : runtime_(runtime) {}

  // `timeout` is in real time.
  void Start(std::shared_ptr<transport::UnaryCall> call, absl::Duration timeout, Probe probe);

 private:
  struct Wait;

  void LookSoon(std::weak_ptr<Wait> weak, bool last);
  void Remove(const std::shared_ptr<Wait>& wait);

  Runtime& runtime_;
  std::mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<Wait>> waits_;
};

}  // namespace sluice::control
