#pragma once

#include <map>
#include <mutex>

#include "server/common/runtime.h"
#include "server/transport/call.h"

namespace sluice::control::faults {

// Calls that are held back. They wait on real time, as the clients' deadlines do, and hold no
// thread. Thread-safe.
class Delays {
 public:
  explicit Delays(Runtime& runtime) : runtime_(runtime) {}

  // Runs `task` on a worker after `latency`, unless `call` is cancelled first. With no latency it
  // runs at once.
  void After(absl::Duration latency, transport::Cancellable& call,
             absl::AnyInvocable<void()> task) {
    if (latency == absl::ZeroDuration()) return task();
    std::unique_lock lock(mutex_);
    const uint64_t id = ++last_id_;
    waiting_by_id_[id].task = std::move(task);
    lock.unlock();
    // This comes before the timer, or it could replace a callback that the task has set.
    call.OnCancel([this, id] { Take(id); });
    lock.lock();
    const auto waiting = waiting_by_id_.find(id);
    if (waiting == waiting_by_id_.end()) return;
    Clock& clock = runtime_.real_clock;
    waiting->second.timer = clock.Schedule(clock.Now() + latency, [this, id] {
      if (auto due = Take(id)) runtime_.workers.Post(std::move(due.mapped().task));
    });
  }

 private:
  struct Waiting {
    absl::AnyInvocable<void()> task;
    Timer timer;
  };

  std::map<uint64_t, Waiting>::node_type Take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    return waiting_by_id_.extract(id);
  }

  Runtime& runtime_;
  std::mutex mutex_;
  std::map<uint64_t, Waiting> waiting_by_id_;
  uint64_t last_id_ = 0;
};

}  // namespace sluice::control::faults
