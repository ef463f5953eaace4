#include "server/transport/call.h"

#include "server/transport/latencies.h"

namespace sluice::transport {

void Cancellable::OnCancel(absl::AnyInvocable<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    if (!cancelled_) {
      on_cancel_ = std::move(callback);
      return;
    }
  }
  callback();
}

void Cancellable::Cancel() {
  absl::AnyInvocable<void()> callback;
  {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    callback = std::exchange(on_cancel_, nullptr);
  }
  if (callback) callback();
}

void Stopwatch::Start(Latencies& latencies) {
  start_ = std::chrono::steady_clock::now();
  latencies_.store(&latencies, std::memory_order_release);
}

void Stopwatch::Stop() {
  if (Latencies* const latencies = latencies_.exchange(nullptr, std::memory_order_acquire)) {
    latencies->Record(std::chrono::steady_clock::now() - start_);
  }
}

}  // namespace sluice::transport
