#include "server/control/waits.h"

#include <absl/strings/str_cat.h>

namespace sluice::control {

struct Waits::Wait {
  const std::shared_ptr<transport::UnaryCall> call;
  const absl::Duration timeout;
  const Probe probe;
  std::shared_ptr<const std::function<void()>> wake;
  Timer timer;
};

void Waits::Start(std::shared_ptr<transport::UnaryCall> call, absl::Duration timeout, Probe probe) {
  const auto wait = std::make_shared<Wait>(std::move(call), timeout, std::move(probe));
  const std::weak_ptr weak = wait;
  wait->wake = std::make_shared<std::function<void()>>([this, weak] { LookSoon(weak, false); });
  {
    const std::lock_guard lock(mutex_);
    waits_.insert(wait);
  }
  Clock& clock = runtime_.real_clock;
  wait->timer = clock.Schedule(clock.Now() + timeout, [this, weak] { LookSoon(weak, true); });
  wait->call->OnCancel([this, weak] { Remove(weak.lock()); });
  LookSoon(weak, false);
}

void Waits::LookSoon(std::weak_ptr<Wait> weak, bool last) {
  runtime_.workers.Post([this, weak = std::move(weak), last] {
    const std::shared_ptr<Wait> wait = weak.lock();
    if (wait == nullptr) return;
    absl::StatusOr<std::string> reply = wait->probe(wait->wake);
    if (absl::IsDeadlineExceeded(reply.status())) {
      if (!last) return;
      reply = absl::DeadlineExceededError(absl::StrCat(
          "After ", absl::FormatDuration(wait->timeout), ", ", reply.status().message()));
    }
    wait->call->Reply(std::move(reply));
    Remove(wait);
  });
}

void Waits::Remove(const std::shared_ptr<Wait>& wait) {
  const std::lock_guard lock(mutex_);
  waits_.erase(wait);
}

}  // namespace sluice::control
