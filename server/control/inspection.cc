#include "server/control/inspection.h"

#include <algorithm>

#include "server/common/proto_time.h"
#include "server/pubsub/names.h"
#include "sluice/v1/inspection.pb.h"

namespace sluice::control {

using transport::MethodTable;

absl::StatusOr<v1::ServerStatus> Inspection::GetStatus(std::string_view project) const {
  if (!project.empty()) RETURN_IF_ERROR(pubsub::CheckProjectName(project));
  const std::string_view project_id = pubsub::ProjectId(project);
  v1::ServerStatus status;
  status.set_version(SLUICE_VERSION);
  RETURN_IF_ERROR(pubsub_.AddStatus(project_id, status));
  if (bigquery::Module* const module = bigquery_.if_loaded()) {
    RETURN_IF_ERROR(module->AddStatus(project_id, status));
  }
  *status.mutable_now() = ToProto(runtime_.clock.Now());

  auto& ids = *status.mutable_project_ids();
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return status;
}

absl::StatusOr<v1::TableStatus> Inspection::InspectTable(std::string_view path) const {
  bigquery::Module* const module = bigquery_.if_loaded();
  if (module == nullptr)
    return absl::NotFoundError(absl::StrCat("Not found: Table ", Shorten(path)));
  v1::TableStatus status;
  RETURN_IF_ERROR(module->InspectTable(path, status));
  return status;
}

void Inspection::Register(MethodTable& table) {
  table.AddService("sluice.v1.Inspection");
  table.AddUnary("sluice.v1.Inspection.GetStatus",
                 transport::OnWorkers(runtime_.workers, MethodTable::Adapt<v1::GetStatusRequest>(
                                                            [this](const auto& request) {
                                                              return GetStatus(request.project());
                                                            })));
  table.AddUnary("sluice.v1.Inspection.InspectTable",
                 transport::OnWorkers(runtime_.workers, MethodTable::Adapt<v1::InspectTableRequest>(
                                                            [this](const auto& request) {
                                                              return InspectTable(request.table());
                                                            })));
  pubsub_.RegisterInspection(table);
}

}  // namespace sluice::control
