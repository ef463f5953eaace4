#include "server/control/config/service.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "server/common/fault.h"
#include "server/common/log.h"
#include "server/control/config/api.h"
#include "server/control/config/export.h"
#include "sluice/v1/config.pb.h"

namespace sluice::config {
namespace {

absl::StatusOr<v1::ApplyConfigResponse> ApplyConfig(const Target& target,
                                                    const std::string& default_project,
                                                    const v1::ApplyConfigRequest& request) {
  const std::string& project =
      request.project_id().empty() ? default_project : request.project_id();
  if (absl::StrContains(project, '/'))
    return InvalidArgument("The project_id ", Quote(project), " is not a project's id.");
  const auto read_file = [&](const Source&, const std::string& name) -> std::optional<std::string> {
    const auto found = request.files().find(name);
    return found == request.files().end() ? std::nullopt : std::optional(found->second);
  };
  const std::string name = request.file_name().empty() ? "config" : request.file_name();
  ASSIGN_OR_RETURN(const Plan plan, ReadPlan({{name, request.content()}}, project, read_file));
  v1::ApplyConfigResponse response;
  response.mutable_missing_files()->Assign(plan.missing_files.begin(), plan.missing_files.end());
  if (!plan.missing_files.empty()) return response;
  ASSIGN_OR_RETURN(const Outcome outcome, Apply(plan, target));
  response.mutable_created()->Assign(outcome.created.begin(), outcome.created.end());
  response.mutable_updated()->Assign(outcome.updated.begin(), outcome.updated.end());
  response.mutable_unchanged()->Assign(outcome.unchanged.begin(), outcome.unchanged.end());
  return response;
}

absl::StatusOr<v1::ExportConfigResponse> ExportConfig(const Api& api,
                                                      std::set<std::string> projects,
                                                      const v1::ExportConfigRequest& request) {
  if (std::string_view id = request.project(); id.empty()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> with_datasets, api.List("projects"));
    projects.insert(with_datasets.begin(), with_datasets.end());
  } else if (absl::ConsumePrefix(&id, "projects/") && !id.empty() && !absl::StrContains(id, '/')) {
    projects = {std::string(id)};
  } else {
    return InvalidArgument("The project must be a name such as projects/p.");
  }
  v1::ExportConfigResponse response;
  ASSIGN_OR_RETURN(*response.mutable_content(), Export(api, projects, request.json()));
  return response;
}

}  // namespace

void Service::Register(transport::MethodTable& table) {
  using transport::MethodTable;
  const auto apply = [this](const v1::ApplyConfigRequest& request) {
    return ApplyConfig(target_, default_project_, request);
  };
  const auto export_config = [this](const v1::ExportConfigRequest& request) {
    return ExportConfig(Api(target_.table), pubsub_projects_(), request);
  };
  table.AddService("sluice.v1.Config");
  table.AddUnary("sluice.v1.Config.ApplyConfig",
                 transport::OnWorkers(thread_, MethodTable::Adapt<v1::ApplyConfigRequest>(apply)));
  table.AddUnary(
      "sluice.v1.Config.ExportConfig",
      transport::OnWorkers(thread_, MethodTable::Adapt<v1::ExportConfigRequest>(export_config)));
}

absl::Status Service::Start(const Seeds& seeds) {
  default_project_ = seeds.project;
  RETURN_IF_ERROR(UndoUnfinished(target_));
  ASSIGN_OR_RETURN(const std::vector<Source> sources, GatherSources(seeds));
  if (sources.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Plan plan, ReadPlan(sources, seeds.project, ReadBeside));
  ASSIGN_OR_RETURN(const Outcome outcome, Apply(plan, target_));
  log::Info(absl::StrCat("Seeded: ", outcome.created.size(), " created, ", outcome.updated.size(),
                         " updated, ", outcome.unchanged.size(), " unchanged"));
  return absl::OkStatus();
}

}  // namespace sluice::config
