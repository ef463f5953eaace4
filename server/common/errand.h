#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <utility>

#include "server/common/worker_pool.h"

namespace sluice {

// Work that a worker does while its owner does something else. If none has begun by the time the
// result is needed, the owner does it, so a pool that is busy, stopped or null holds nothing up.
template <typename Result>
class Errand {
 public:
  template <typename Work>
  Errand(WorkerPool* workers, Work work) : state_(std::make_shared<State>()) {
    state_->task = std::packaged_task<Result()>(std::move(work));
    result_ = state_->task.get_future();
    if (workers != nullptr) workers->Post([state = state_] { state->Run(); });
  }
  Errand(const Errand&) = delete;
  // Waits for work that has begun, and drops work that has not.
  ~Errand() {
    std::call_once(state_->once, [] {});
    state_->task = {};
  }

  // To be called once. Throws what the work threw.
  Result Take() {
    state_->Run();
    return result_.get();
  }

 private:
  struct State {
    void Run() { std::call_once(once, task); }

    std::once_flag once;
    std::packaged_task<Result()> task;
  };

  const std::shared_ptr<State> state_;
  std::future<Result> result_;
};

}  // namespace sluice
