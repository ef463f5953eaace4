#pragma once

#include <functional>
#include <memory>

#include "server/common/runtime.h"
#include "server/control/clock_control.h"
#include "server/control/config/service.h"
#include "server/control/faults/injector.h"
#include "server/control/inspection.h"
#include "server/control/lazy_bigquery.h"
#include "server/control/projects.h"
#include "server/pubsub/module.h"
#include "server/transport/method_table.h"
#include "storage/store.h"

namespace sluice::control {

// Every service, opened on one store and entered in one method table.
class Services {
 public:
  struct Options {
    absl::Duration buffer_time;
    absl::Duration pull_wait;
    absl::Duration job_timeout;
    int64_t query_memory;
    bool lenient;
    std::string bucket_dir;
    std::string storage_endpoint;
    std::function<void()> shut_down;  // Answers POST /shutdown.
  };

  static absl::StatusOr<std::unique_ptr<Services>> Open(storage::Store& store,
                                                        const Options& options);
  ~Services() { runtime_.Stop(); }

  const transport::MethodTable& table() const { return table_; }
  config::Service& config() { return config_; }

 private:
  Services(storage::Store& store, const Options& options);

  void AddEmulatorRoutes(std::function<void()> shut_down);
  // Drops what is kept of a project outside the store.
  void OnReset(const ProjectScope& project);

  storage::Store& store_;
  Runtime runtime_;
  ClockControl clock_control_;
  faults::Injector faults_{runtime_};
  LazyBigQuery bigquery_;
  pubsub::Module pubsub_;
  Projects projects_{store_, runtime_, pubsub_, bigquery_,
                     std::bind_front(&Services::OnReset, this)};
  Inspection inspection_{runtime_, pubsub_, bigquery_};
  transport::MethodTable table_;
  config::Service config_;  // Last, because its thread calls the rest.
};

}  // namespace sluice::control
