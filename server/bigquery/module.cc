#include "server/bigquery/module.h"

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/errors.h"
#include "server/bigquery/files/buckets.h"
#include "server/bigquery/rest/routes.h"
#include "server/bigquery/rpc/read_service.h"
#include "server/bigquery/rpc/write_service.h"
#include "server/bigquery/sink.h"

namespace sluice::bigquery {
namespace {

class Service final : public Module {
 public:
  explicit Service(const ModuleOptions& options)
      : catalog_({options.store, options.runtime, options.buffer_time}, options.on_tables_changed),
        buckets_(options.bucket_dir, options.storage_endpoint),
        jobs_(catalog_, buckets_, options.lenient) {}

  absl::Status Load() {
    RETURN_IF_ERROR(catalog_.Load());
    RETURN_IF_ERROR(jobs_.Load());
    return read_sessions_.Load();
  }

  void Register(transport::MethodTable& table) override {
    rest::AddRoutes(catalog_, jobs_, table);
    AddWriteService(catalog_, open_calls_, table);
    AddReadService(read_sessions_, catalog_.environment().runtime.workers, open_calls_, table);
  }

  absl::Status Reset() override {
    RETURN_IF_ERROR(jobs_.Reset());
    RETURN_IF_ERROR(catalog_.Reset());
    open_calls_.FinishAll(errors::EntityNotFound());
    return read_sessions_.Reset();
  }

  pubsub::TableSink& table_sink() override { return sink_; }

 private:
  Catalog catalog_;
  files::Buckets buckets_;
  jobs::Jobs jobs_;
  ReadSessions read_sessions_{catalog_, jobs_};
  Sink sink_{catalog_};
  OpenCalls open_calls_;
};

}  // namespace
}  // namespace sluice::bigquery

void SluiceOpenBigQuery(const sluice::bigquery::ModuleOptions& options,
                        sluice::bigquery::ModuleOrError& module) {
  auto service = std::make_unique<sluice::bigquery::Service>(options);
  if (const absl::Status loaded = service->Load(); !loaded.ok()) {
    module = loaded;
  } else {
    module = std::move(service);
  }
}
