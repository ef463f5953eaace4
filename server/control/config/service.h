#pragma once

#include <functional>
#include <set>
#include <string>

#include "server/common/worker_pool.h"
#include "server/control/config/apply.h"
#include "server/control/config/sources.h"

namespace sluice::config {

// Config files: at start, and through sluice.v1.Config.
class Service {
 public:
  Service(Target target, std::function<std::set<std::string>()> pubsub_projects)
      : target_(std::move(target)), pubsub_projects_(std::move(pubsub_projects)) {}

  void Register(transport::MethodTable& table);
  // To be called once, before the server serves.
  absl::Status Start(const Seeds& seeds);

 private:
  const Target target_;
  const std::function<std::set<std::string>()> pubsub_projects_;
  std::string default_project_;
  WorkerPool thread_{1};  // Its calls take turns, and wait for the shared workers.
};

}  // namespace sluice::config
