#pragma once

#include <string_view>

#include "server/control/lazy_bigquery.h"
#include "server/pubsub/module.h"

namespace sluice::control {

// The service sluice.v1.Inspection.
class Inspection {
 public:
  Inspection(Runtime& runtime, pubsub::Module& pubsub, const LazyBigQuery& bigquery)
      : runtime_(runtime), pubsub_(pubsub), bigquery_(bigquery) {}

  void Register(transport::MethodTable& table);

  // `project` is "projects/p", or empty for all. It reads the store, so it belongs on a worker.
  absl::StatusOr<v1::ServerStatus> GetStatus(std::string_view project) const;

 private:
  absl::StatusOr<v1::TableStatus> InspectTable(std::string_view path) const;

  Runtime& runtime_;
  pubsub::Module& pubsub_;
  const LazyBigQuery& bigquery_;
};

}  // namespace sluice::control
