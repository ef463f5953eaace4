#include "server/control/project_lookups.h"

#include <nlohmann/json.hpp>

#include "server/common/project_number.h"
#include "server/iam/policies.h"
#include "server/transport/errors.h"

namespace sluice::control {
namespace {

using nlohmann::json;
using transport::HttpCall;
using transport::PathVariables;

json ProjectV1(const std::string& id) {
  return {{"projectId", id},
          {"projectNumber", ProjectNumber(id)},
          {"name", id},
          {"lifecycleState", "ACTIVE"}};
}

json ProjectV3(const std::string& id) {
  return {{"projectId", id},
          {"name", "projects/" + ProjectNumber(id)},
          {"displayName", id},
          {"state", "ACTIVE"}};
}

json BillingInfo(const std::string& id) {
  return {
      {"projectId", id}, {"name", "projects/" + id + "/billingInfo"}, {"billingEnabled", false}};
}

void AddLookup(transport::MethodTable& table, std::string_view pattern,
               json (*describe)(const std::string&)) {
  table.AddHttp("GET", pattern,
                [describe](const std::shared_ptr<HttpCall>& call, const PathVariables& path) {
                  const json found = describe(path.at("project"));
                  call->Reply({200, found.dump(-1, ' ', false, json::error_handler_t::replace)});
                });
}

}  // namespace

void AddProjectLookups(transport::MethodTable& table, storage::Store& store) {
  AddLookup(table, "/v1/projects/{project}", ProjectV1);
  AddLookup(table, "/v3/projects/{project}", ProjectV3);
  AddLookup(table, "/v1/projects/{project}/billingInfo", BillingInfo);

  const auto policies = std::make_shared<iam::Policies>(
      store, iam::Policies::Rules{.is_project = true},
      [](std::string_view id) { return ProjectPolicyKey({std::string(id)}); });
  for (const std::string_view version : {"/v1", "/v3"}) {
    for (const std::string_view verb : iam::Policies::kVerbs) {
      table.AddHttp(
          "POST", absl::StrCat(version, "/projects/{project}:", verb),
          [policies, verb](const std::shared_ptr<HttpCall>& call, const PathVariables& path) {
            auto answer = policies->Answer(path.at("project"), verb, call->request().body);
            call->Reply(answer.ok() ? transport::HttpResponse{200, *std::move(answer)}
                                    : transport::ToHttpResponse(answer.status()));
          });
    }
  }
}

storage::Key ProjectPolicyKey(const ProjectScope& project) {
  return storage::Key::Meta("cI").Text(project.NamePrefix());
}

}  // namespace sluice::control
