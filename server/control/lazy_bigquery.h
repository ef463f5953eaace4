#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "server/bigquery/module.h"
#include "server/pubsub/table_sink.h"

namespace sluice::control {

// Stands in for the BigQuery module in the method table, and loads it on the first call.
class LazyBigQuery final : public pubsub::TableSink, public pubsub::ObjectSink {
 public:
  explicit LazyBigQuery(const bigquery::ModuleOptions& options) : options_(options) {}

  // Stored tables have timers to run, so their module cannot wait for a call.
  absl::Status LoadIfStored();
  void Register(transport::MethodTable& table);

  // As the module's. A reset, a save or an extraction never loads it: until then it has nothing.
  absl::Status Replace(const ProjectScope& project, const storage::Copies& copies,
                       storage::Batch& batch, absl::FunctionRef<absl::Status()> write);
  absl::Status ListHoldings(const storage::Reader& snapshot, const ProjectScope& project,
                            storage::Holdings& holdings);
  absl::Status Extract(const ProjectScope& project);
  absl::StatusOr<int64_t> CheckRows(std::string_view table, int64_t wanted, const Waker& waker);
  // Null until it has been loaded, when there can be no tables.
  bigquery::Module* if_loaded() const { return loaded_ ? module_.get() : nullptr; }

  absl::StatusOr<std::unique_ptr<Append>> Begin(std::string_view project, std::string_view dataset,
                                                std::string_view table,
                                                bool drop_unknown_fields) override;
  absl::StatusOr<std::unique_ptr<Object>> Create(const std::string& bucket, const std::string& name,
                                                 std::string_view avro_schema) override;

 private:
  absl::Status Load();
  // Runs `next` once the module has loaded or failed to: at once, or on a worker.
  void WhenLoaded(absl::AnyInvocable<void(const absl::Status&)> next);

  const bigquery::ModuleOptions options_;
  std::mutex loading_;
  std::atomic<bool> loaded_ = false;
  std::unique_ptr<bigquery::Module> module_;
  transport::MethodTable module_table_;
};

}  // namespace sluice::control
