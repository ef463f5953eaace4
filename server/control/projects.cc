#include "server/control/projects.h"

#include <re2/re2.h>

#include "server/common/fault.h"
#include "server/common/proto_time.h"
#include "server/control/project_lookups.h"
#include "sluice/stored/checkpoint.pb.h"
#include "sluice/v1/projects.pb.h"

namespace sluice::control {
namespace {

using transport::MethodTable;
using transport::UnaryCall;

constexpr absl::Duration kDefaultTimeout = absl::Seconds(30);

std::string MethodName(std::string_view method) {
  return absl::StrCat("sluice.v1.Projects.", method);
}

// Adds a plain function, to be run on one of `threads`.
template <typename Request, typename Function>
void AddSlow(MethodTable& table, WorkerPool& threads, std::string_view method, Function function) {
  table.AddUnary(MethodName(method),
                 transport::OnWorkers(threads, MethodTable::Adapt<Request>(std::move(function))));
}

// Adds a call that waits for `probe(request, waker)`.
template <typename Request, typename Function>
void AddWait(MethodTable& table, Waits& waits, std::string_view method, Function probe) {
  table.AddUnary(MethodName(method), [&waits, probe](const std::shared_ptr<UnaryCall>& call) {
    const absl::StatusOr<Request> request = transport::ParseRequest<Request>(call->request());
    if (!request.ok()) return call->Reply(request.status());
    const absl::Duration timeout =
        request->has_timeout() ? FromProto(request->timeout()) : kDefaultTimeout;
    if (timeout < absl::ZeroDuration())
      return call->Reply(InvalidArgument("The timeout must not be negative."));
    waits.Start(call, timeout, std::bind_front(probe, *request));
  });
}

absl::StatusOr<ProjectScope> ProjectNamed(const std::string& name) {
  static const LazyRE2 kName = {"projects/([^/]+)"};
  if (ProjectScope project; RE2::FullMatch(name, *kName, &project.id)) return project;
  return InvalidArgument("Invalid project ", Quote(name), ": expected projects/PROJECT.");
}

absl::StatusOr<ProjectScope> ProjectOfCheckpoint(const std::string& name) {
  static const LazyRE2 kName = {"projects/([^/]+)/checkpoints/[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}"};
  if (ProjectScope project; RE2::FullMatch(name, *kName, &project.id)) return project;
  return InvalidArgument("Invalid checkpoint ", Quote(name),
                         ": expected projects/PROJECT/checkpoints/NAME, where NAME is 1 to 255 "
                         "letters, digits, underscores and, after the first, dashes and dots.");
}

storage::Key CheckpointKey(std::string_view name) { return storage::Key::Meta("ck").Text(name); }

absl::StatusOr<stored::Checkpoint> FindCheckpoint(const storage::Store& store,
                                                  const std::string& name) {
  ASSIGN_OR_RETURN(const auto value, store.Get(CheckpointKey(name)));
  if (!value) return absl::NotFoundError(absl::StrCat("There is no checkpoint ", name, "."));
  return storage::ParseRecord<stored::Checkpoint>(*value);
}

v1::Checkpoint Describe(std::string_view name, const stored::Checkpoint& record) {
  v1::Checkpoint checkpoint;
  checkpoint.set_name(name);
  *checkpoint.mutable_create_time() = record.create_time();
  return checkpoint;
}

absl::StatusOr<v1::ListCheckpointsResponse> ListCheckpoints(const storage::Store& store,
                                                            const v1::ProjectRequest& request) {
  ASSIGN_OR_RETURN(const ProjectScope project, ProjectNamed(request.project()));
  v1::ListCheckpointsResponse response;
  RETURN_IF_ERROR(store.ForEach(
      CheckpointKey(project.NamePrefix()).All(),
      [&](std::string_view key, std::string_view value) -> absl::Status {
        ASSIGN_OR_RETURN(const auto record, storage::ParseRecord<stored::Checkpoint>(value));
        *response.add_checkpoints() = Describe(storage::Key::TextAfter(key, 0), record);
        return absl::OkStatus();
      }));
  return response;
}

}  // namespace

// A project's checkpoints serve one call at a time.
class Projects::Turn {
 public:
  Turn(Projects& projects, const ProjectScope& project) : projects_(projects), id_(project.id) {
    std::unique_lock lock(projects_.mutex_);
    projects_.turn_ended_.wait(lock,
                               [this] { return projects_.busy_projects_.insert(id_).second; });
  }
  Turn(const Turn&) = delete;
  ~Turn() {
    const std::lock_guard lock(projects_.mutex_);
    projects_.busy_projects_.erase(id_);
    projects_.turn_ended_.notify_all();
  }

 private:
  Projects& projects_;
  const std::string id_;
};

void Projects::Register(MethodTable& table) {
  using v1::CheckpointRequest;
  using v1::ProjectRequest;
  table.AddService("sluice.v1.Projects");
  AddSlow<ProjectRequest>(table, threads_, "ResetProject",
                          [this](const ProjectRequest& request) -> absl::Status {
                            ASSIGN_OR_RETURN(const auto project, ProjectNamed(request.project()));
                            return Reset(project);
                          });
  AddSlow<ProjectRequest>(table, threads_, "ExtractProject",
                          [this](const ProjectRequest& request) -> absl::Status {
                            ASSIGN_OR_RETURN(const auto project, ProjectNamed(request.project()));
                            return bigquery_.Extract(project);
                          });
  AddSlow<CheckpointRequest>(table, threads_, "SaveCheckpoint",
                             [this](const auto& request) { return Save(request.name()); });
  AddSlow<CheckpointRequest>(table, threads_, "RestoreCheckpoint",
                             [this](const auto& request) { return Restore(request.name()); });
  AddSlow<CheckpointRequest>(table, threads_, "DeleteCheckpoint",
                             [this](const auto& request) { return Delete(request.name()); });
  table.Add<ProjectRequest>(MethodName("ListCheckpoints"), [this](const auto& request) {
    return ListCheckpoints(store_, request);
  });

  AddWait<v1::WaitForSubscriptionRequest>(
      table, waits_, "WaitForSubscription",
      [this](const auto& request, const Waker& waker) -> absl::StatusOr<std::string> {
        RETURN_IF_ERROR(pubsub_.CheckDrained(request.subscription(), waker));
        return "";
      });
  AddWait<v1::WaitForTableRequest>(
      table, waits_, "WaitForTable",
      [this](const auto& request, const Waker& waker) -> absl::StatusOr<std::string> {
        if (request.rows() < 0) return InvalidArgument("The number of rows must not be negative.");
        ASSIGN_OR_RETURN(const int64_t rows,
                         bigquery_.CheckRows(request.table(), request.rows(), waker));
        v1::WaitForTableResponse response;
        response.set_rows(rows);
        return response.SerializeAsString();
      });
}

// BigQuery's locks come first, because it may wait for an extraction and Pub/Sub must not.
absl::Status Projects::Replace(const ProjectScope& project, const storage::Copies& copies,
                               storage::Batch& batch) {
  return bigquery_.Replace(project, copies, batch,
                           [&] { return pubsub_.Replace(project, copies, batch); });
}

absl::Status Projects::Reset(const ProjectScope& project) {
  storage::Batch batch;
  batch.DeleteRange(ProjectPolicyKey(project).All());
  RETURN_IF_ERROR(Replace(project, {}, batch));
  on_reset_(project);
  return absl::OkStatus();
}

absl::StatusOr<v1::Checkpoint> Projects::Save(const std::string& name) {
  ASSIGN_OR_RETURN(const ProjectScope project, ProjectOfCheckpoint(name));
  const Turn turn(*this, project);
  storage::Holdings holdings;
  ASSIGN_OR_RETURN(auto snapshot, pubsub_.ListHoldings(project, holdings));
  RETURN_IF_ERROR(bigquery_.ListHoldings(*snapshot, project, holdings));
  stored::Checkpoint record;
  *record.mutable_create_time() = ToProto(runtime_.clock.Now());
  ASSIGN_OR_RETURN(const auto policy, snapshot->Get(ProjectPolicyKey(project)));
  if (policy) record.set_project_policy(*policy);

  storage::Batch batch;
  storage::Provisional provisional(store_, batch);
  ASSIGN_OR_RETURN(const uint64_t archive, PackArchive(*snapshot, holdings, provisional));
  snapshot = nullptr;
  record.set_archive_id(archive);
  batch.Put(CheckpointKey(name), record.SerializeAsString());
  if (const auto namesake = FindCheckpoint(store_, name); namesake.ok())
    storage::StageArchiveDeletion(namesake->archive_id(), batch);
  RETURN_IF_ERROR(store_.Write(batch));
  return Describe(name, record);
}

absl::StatusOr<v1::Checkpoint> Projects::Restore(const std::string& name) {
  ASSIGN_OR_RETURN(const ProjectScope project, ProjectOfCheckpoint(name));
  const Turn turn(*this, project);
  ASSIGN_OR_RETURN(const stored::Checkpoint record, FindCheckpoint(store_, name));
  storage::Batch batch;
  storage::Provisional provisional(store_, batch);
  ASSIGN_OR_RETURN(const storage::Copies copies, UnpackArchive(record.archive_id(), provisional));
  if (record.has_project_policy()) {
    batch.Put(ProjectPolicyKey(project), record.project_policy());
  } else {
    batch.Delete(ProjectPolicyKey(project));
  }
  RETURN_IF_ERROR(Replace(project, copies, batch));
  return Describe(name, record);
}

absl::Status Projects::Delete(const std::string& name) {
  ASSIGN_OR_RETURN(const ProjectScope project, ProjectOfCheckpoint(name));
  const Turn turn(*this, project);
  ASSIGN_OR_RETURN(const stored::Checkpoint record, FindCheckpoint(store_, name));
  storage::Batch batch;
  batch.Delete(CheckpointKey(name));
  storage::StageArchiveDeletion(record.archive_id(), batch);
  return store_.Write(batch);
}

}  // namespace sluice::control
