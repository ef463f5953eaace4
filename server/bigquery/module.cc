#include "server/bigquery/module.h"

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/catalog/current_table.h"
#include "server/bigquery/errors.h"
#include "server/bigquery/files/bucket_sink.h"
#include "server/bigquery/inspection.h"
#include "server/bigquery/rest/routes.h"
#include "server/bigquery/rest/uploads.h"
#include "server/bigquery/rpc/read_service.h"
#include "server/bigquery/rpc/write_service.h"
#include "server/bigquery/sink.h"
#include "server/bigquery/tables/maintenance.h"
#include "server/bigquery/tables/scan.h"

namespace sluice::bigquery {
namespace {

class Service final : public Module {
 public:
  explicit Service(const ModuleOptions& options)
      : catalog_({options.store, options.runtime, options.buffer_time}, options.on_tables_changed),
        buckets_(options.bucket_dir, options.storage_endpoint),
        jobs_(catalog_, buckets_, {options.lenient, options.job_timeout, options.query_memory}) {}

  absl::Status Load() {
    RETURN_IF_ERROR(catalog_.Load());
    RETURN_IF_ERROR(jobs_.Load());
    return read_sessions_.Load();
  }

  void Register(transport::MethodTable& table) override {
    rest::AddRoutes(catalog_, jobs_, uploads_, table);
    AddWriteService(catalog_, open_calls_, table);
    AddReadService(read_sessions_, jobs_, catalog_.environment().runtime.workers, open_calls_,
                   table);
  }

  absl::Status Replace(const ProjectScope& project, const storage::Copies& copies,
                       storage::Batch& batch, absl::FunctionRef<absl::Status()> write) override {
    jobs_.StageReset(project, batch);
    RETURN_IF_ERROR(read_sessions_.StageReset(project, batch));
    RETURN_IF_ERROR(catalog_.Replace(project, copies, batch, write));
    jobs_.Forget(project);
    uploads_->Forget(project);
    open_calls_.Finish(project, errors::EntityNotFound());
    return absl::OkStatus();
  }

  absl::Status ListHoldings(const storage::Reader& snapshot, const ProjectScope& project,
                            storage::Holdings& holdings) override {
    return Catalog::ListHoldings(snapshot, project, holdings);
  }

  absl::Status Extract(const ProjectScope& project) override {
    for (const std::shared_ptr<Table>& table : catalog_.TablesOf(project)) {
      const absl::Status extracted = ExtractBuffer(*table);
      if (!table->closed()) RETURN_IF_ERROR(extracted);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> CheckRows(std::string_view path, int64_t wanted,
                                    const Waker& waker) override {
    ASSIGN_OR_RETURN(const TableName name, TableName::ParsePath(path));
    if (name.decorator) return NotSupported("waiting for the rows of one partition");
    ASSIGN_OR_RETURN(const PinnedTable pinned, PinCurrentTable(catalog_, name));
    const auto& [table, view] = pinned;
    if (!view.definition->holds_rows()) {
      return InvalidArgument("Cannot wait for the rows of ", name.Id(), ", which is of type ",
                             view.definition->type, ".");
    }
    ASSIGN_OR_RETURN(const int64_t rows, CountRows(view, std::nullopt));
    if (rows >= wanted) return rows;
    // Every row that is still missing will take an ordinal.
    table->WakeAfter(view.end, wanted - rows, waker);
    return absl::DeadlineExceededError(
        absl::StrCat(path, " has ", rows, " of the ", wanted, " rows that were awaited."));
  }

  pubsub::TableSink& table_sink() override { return sink_; }
  pubsub::ObjectSink& object_sink() override { return bucket_sink_; }

  absl::Status AddStatus(std::string_view project_id, ::sluice::v1::ServerStatus& status) override {
    return bigquery::AddStatus(catalog_, project_id, status);
  }
  absl::Status InspectTable(std::string_view path, ::sluice::v1::TableStatus& status) override {
    return bigquery::InspectTable(catalog_, path, status);
  }

 private:
  Catalog catalog_;
  files::Buckets buckets_;
  jobs::Jobs jobs_;
  ReadSessions read_sessions_{catalog_, jobs_};
  const std::shared_ptr<rest::Uploads> uploads_ = std::make_shared<rest::Uploads>();
  Sink sink_{catalog_};
  files::BucketSink bucket_sink_{buckets_};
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
