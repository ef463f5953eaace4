#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "server/control/lazy_bigquery.h"
#include "server/control/waits.h"
#include "server/pubsub/module.h"
#include "storage/archive.h"

namespace sluice::v1 {
class Checkpoint;
}

namespace sluice::control {

// The calls of sluice.v1.Projects. A reset or a restore is one batch across both services.
class Projects {
 public:
  // `on_reset` runs after each reset, for what is kept outside the store.
  Projects(storage::Store& store, Runtime& runtime, pubsub::Module& pubsub, LazyBigQuery& bigquery,
           std::function<void(const ProjectScope&)> on_reset)
      : store_(store),
        runtime_(runtime),
        pubsub_(pubsub),
        bigquery_(bigquery),
        on_reset_(std::move(on_reset)),
        waits_(runtime) {}

  void Register(transport::MethodTable& table);
  // Waits for work on the tables, so it does not belong on an I/O thread.
  absl::Status Reset(const ProjectScope& project);

 private:
  class Turn;

  absl::Status Replace(const ProjectScope& project, const storage::Copies& copies,
                       storage::Batch& batch);
  absl::StatusOr<v1::Checkpoint> Save(const std::string& name);
  absl::StatusOr<v1::Checkpoint> Restore(const std::string& name);
  absl::Status Delete(const std::string& name);

  storage::Store& store_;
  Runtime& runtime_;
  pubsub::Module& pubsub_;
  LazyBigQuery& bigquery_;
  const std::function<void(const ProjectScope&)> on_reset_;
  Waits waits_;

  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::set<std::string> busy_projects_;
  // Apart from the shared workers, so that a long copy delays neither delivery nor the clock.
  WorkerPool threads_{16};
};

}  // namespace sluice::control
