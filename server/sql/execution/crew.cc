#include "server/sql/execution/crew.h"

#include <chrono>
#include <vector>

namespace sluice::sql {
namespace {

constexpr std::chrono::milliseconds kTimeAlone(2);

}  // namespace

Crew::Shift::Shift(Crew& crew) : crew_(crew) {
  const std::scoped_lock lock(crew_.mutex_);
  if (crew_.queries_++ == 0 && crew_.asleep_) crew_.changed_.notify_one();
}

Crew::Shift::~Shift() {
  const std::scoped_lock lock(crew_.mutex_);
  if (--crew_.queries_ > 0) return;
  ++crew_.lulls_;
  if (crew_.tasks_ != nullptr) duckdb_finish_execution(crew_.tasks_);
}

Crew::Crew(duckdb_database database, int64_t threads) : database_(database), threads_(threads) {
  if (threads_ > 1) leader_ = std::thread([this] { Lead(); });
}

Crew::~Crew() {
  if (!leader_.joinable()) return;
  std::unique_lock lock(mutex_);
  stopped_ = true;
  lock.unlock();
  changed_.notify_one();
  leader_.join();
}

void Crew::Lead() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    asleep_ = true;
    changed_.wait(lock, [&] { return stopped_ || queries_ > 0; });
    asleep_ = false;
    const uint64_t lulls = lulls_;
    if (changed_.wait_for(lock, kTimeAlone, [&] { return stopped_; }) || lulls_ != lulls) continue;

    duckdb_task_state tasks = tasks_ = duckdb_create_task_state(database_);
    lock.unlock();
    {
      std::vector<std::jthread> others;
      for (int64_t i = 2; i < threads_; ++i) others.emplace_back(duckdb_execute_tasks_state, tasks);
      duckdb_execute_tasks_state(tasks);
    }
    lock.lock();
    tasks_ = nullptr;
    duckdb_destroy_task_state(tasks);
  }
}

}  // namespace sluice::sql
