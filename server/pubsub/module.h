#pragma once

#include <memory>
#include <set>
#include <string>

#include <absl/status/statusor.h>

#include "server/common/runtime.h"
#include "server/transport/method_table.h"
#include "storage/store.h"

namespace sluice::pubsub {

class Broker;
class Pusher;
class SchemaRegistry;
class TableExports;
class TableSink;

// All of Pub/Sub, as the rest of the server sees it.
class Module {
 public:
  struct Options {
    storage::Store& store;
    Runtime& runtime;
    TableSink& tables;
    absl::Duration pull_wait;
    bool lenient;
  };

  explicit Module(const Options& options);
  ~Module();

  // Reads the stored state; comes before the rest.
  absl::Status Load();
  void Register(transport::MethodTable& table);
  // Deletes every resource and ends the open streams.
  absl::Status Reset();
  // To be called after a table is created, changed or deleted.
  void OnTablesChanged();
  // The ids of the projects that have a schema, a topic or a subscription.
  std::set<std::string> Projects();

 private:
  absl::StatusOr<uint64_t> FindResourceId(std::string_view name);

  const Options options_;
  std::unique_ptr<SchemaRegistry> schemas_;
  std::unique_ptr<Broker> broker_;
  std::unique_ptr<Pusher> pusher_;
  std::unique_ptr<TableExports> exports_;
};

}  // namespace sluice::pubsub
