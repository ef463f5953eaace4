#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/common/runtime.h"
#include "server/pubsub/table_sink.h"
#include "server/transport/method_table.h"
#include "storage/store.h"

// The BigQuery service lives in a shared library that is loaded on first use, because Arrow is slow
// to load. This header is all that the rest of the server knows of it.
namespace sluice::bigquery {

struct ModuleOptions {
  storage::Store& store;
  Runtime& runtime;
  absl::Duration buffer_time;
  bool lenient;
  // Called, with locks held, after a table is created, redefined or deleted.
  std::function<void()> on_tables_changed = [] {};
  std::string bucket_dir;
  std::string storage_endpoint;  // If set, it takes the place of `bucket_dir`.
};

class Module {
 public:
  virtual ~Module() = default;

  // Declares its gRPC services and adds their handlers and the REST routes.
  virtual void Register(transport::MethodTable& table) = 0;
  // Deletes every dataset and ends the open streams.
  virtual absl::Status Reset() = 0;

  virtual pubsub::TableSink& table_sink() = 0;
};

using ModuleOrError = absl::StatusOr<std::unique_ptr<Module>>;

}  // namespace sluice::bigquery

// Reads the stored state and sets `module`.
extern "C" void SluiceOpenBigQuery(const sluice::bigquery::ModuleOptions& options,
                                   sluice::bigquery::ModuleOrError& module);
