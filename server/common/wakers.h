#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace sluice {

// Tells a waiting call to look again. It is called with locks held, so it only posts a task.
using Waker = std::weak_ptr<const std::function<void()>>;

// The calls that wait for one thing. Each is woken once. Guarded by its owner's lock.
class Wakers {
 public:
  bool empty() const { return wakers_.empty(); }

  void Add(Waker waker) {
    std::erase_if(wakers_, [](const Waker& other) { return other.expired(); });
    wakers_.push_back(std::move(waker));
  }

  void WakeAll() {
    for (const Waker& waker : std::exchange(wakers_, {})) {
      if (const auto wake = waker.lock()) (*wake)();
    }
  }

 private:
  std::vector<Waker> wakers_;
};

}  // namespace sluice
