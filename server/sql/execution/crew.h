#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include <duckdb.h>

namespace sluice::sql {

// Takes the place of DuckDB's own threads, and joins in only once queries have run for a while.
// Those would hand each step of a small query to and fro, which takes longer than the steps do.
// Thread-safe.
class Crew {
 public:
  // To be held while a query runs.
  class Shift {
   public:
    explicit Shift(Crew& crew);
    Shift(const Shift&) = delete;
    ~Shift();

   private:
    Crew& crew_;
  };

  // `threads` counts the one that runs a query.
  Crew(duckdb_database database, int64_t threads);
  ~Crew();

 private:
  void Lead();

  duckdb_database database_;
  const int64_t threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t queries_ = 0;
  uint64_t lulls_ = 0;                 // How often the last query has ended.
  duckdb_task_state tasks_ = nullptr;  // While the crew is at work.
  bool asleep_ = false;
  bool stopped_ = false;
  std::thread leader_;
};

}  // namespace sluice::sql
