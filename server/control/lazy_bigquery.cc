#include "server/control/lazy_bigquery.h"

#include <dlfcn.h>

#include "server/transport/errors.h"

namespace sluice::control {
namespace {

using transport::MethodTable;

constexpr std::string_view kPackage = "google.cloud.bigquery.storage.v1.";

storage::KeyRange AllRecords() { return storage::Key::Meta("b").All(); }

}  // namespace

absl::Status LazyBigQuery::LoadIfStored() {
  ASSIGN_OR_RETURN(const auto stored, options_.store.LastKey(AllRecords()));
  return stored ? Load() : absl::OkStatus();
}

absl::Status LazyBigQuery::Load() {
  const std::lock_guard lock(loading_);
  if (loaded_) return absl::OkStatus();
  // Found beside this library, and never unloaded.
  void* const library = dlopen("libsluice_bigquery.so", RTLD_LAZY);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "SluiceOpenBigQuery");
  if (entry == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("Cannot load BigQuery support: ", dlerror()));
  }
  bigquery::ModuleOrError opened;
  reinterpret_cast<decltype(&SluiceOpenBigQuery)>(entry)(options_, opened);
  ASSIGN_OR_RETURN(module_, std::move(opened));
  module_->Register(module_table_);
  loaded_ = true;
  return absl::OkStatus();
}

void LazyBigQuery::WhenLoaded(absl::AnyInvocable<void(const absl::Status&)> next) {
  if (loaded_) {
    next(absl::OkStatus());
  } else {
    options_.runtime.workers.Post([this, next = std::move(next)]() mutable { next(Load()); });
  }
}

void LazyBigQuery::Register(MethodTable& table) {
  for (const char* service : {"BigQueryRead", "BigQueryWrite"}) {
    table.AddService(absl::StrCat(kPackage, service), MethodTable::Rest::kNone);
  }
  for (const auto& [name, method] : table.methods()) {
    if (!name.starts_with(kPackage)) continue;
    if (method.unary) {
      table.AddUnary(name, [this, &name](std::shared_ptr<transport::UnaryCall> call) {
        WhenLoaded([this, &name, call = std::move(call)](const absl::Status& loaded) {
          loaded.ok() ? module_table_.method(name).unary(call) : call->Reply(loaded);
        });
      });
    } else {
      table.AddStream(name, [this, &name](std::shared_ptr<transport::Stream> stream) {
        WhenLoaded([this, &name, stream = std::move(stream)](const absl::Status& loaded) {
          loaded.ok() ? module_table_.method(name).stream(stream) : stream->Finish(loaded);
        });
      });
    }
  }
  for (const char* pattern : {"/bigquery/**", "/projects", "/projects/**", "/upload/**",
                              "/$discovery/**", "/discovery/**"}) {
    table.AddHttp("*", pattern, [this](std::shared_ptr<transport::HttpCall> call, const auto&) {
      WhenLoaded([this, call = std::move(call)](const absl::Status& loaded) {
        loaded.ok() ? module_table_.Route(call) : call->Reply(transport::ToHttpResponse(loaded));
      });
    });
  }
}

absl::StatusOr<std::unique_ptr<pubsub::TableSink::Append>> LazyBigQuery::Begin(
    std::string_view project, std::string_view dataset, std::string_view table,
    bool drop_unknown_fields) {
  RETURN_IF_ERROR(Load());
  return module_->table_sink().Begin(project, dataset, table, drop_unknown_fields);
}

absl::Status LazyBigQuery::Replace(const ProjectScope& project, const storage::Copies& copies,
                                   storage::Batch& batch, absl::FunctionRef<absl::Status()> write) {
  const storage::KeyRange ours = AllRecords();
  if (copies.definitions.lower_bound(ours.begin) != copies.definitions.lower_bound(ours.end))
    RETURN_IF_ERROR(Load());
  return loaded_ ? module_->Replace(project, copies, batch, write) : write();
}

absl::Status LazyBigQuery::ListHoldings(const storage::Reader& snapshot,
                                        const ProjectScope& project, storage::Holdings& holdings) {
  return loaded_ ? module_->ListHoldings(snapshot, project, holdings) : absl::OkStatus();
}

absl::Status LazyBigQuery::Extract(const ProjectScope& project) {
  return loaded_ ? module_->Extract(project) : absl::OkStatus();
}

absl::StatusOr<int64_t> LazyBigQuery::CheckRows(std::string_view table, int64_t wanted,
                                                const Waker& waker) {
  RETURN_IF_ERROR(Load());
  return module_->CheckRows(table, wanted, waker);
}

absl::StatusOr<std::unique_ptr<pubsub::ObjectSink::Object>> LazyBigQuery::Create(
    const std::string& bucket, const std::string& name, std::string_view avro_schema) {
  RETURN_IF_ERROR(Load());
  return module_->object_sink().Create(bucket, name, avro_schema);
}

}  // namespace sluice::control
