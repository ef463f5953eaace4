#include "server/bigquery/rest/routes.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "server/bigquery/errors.h"
#include "server/bigquery/rest/discovery.h"
#include "server/bigquery/rest/parked_scans.h"
#include "server/bigquery/rest/request.h"
#include "server/bigquery/rest/uploads.h"
#include "server/bigquery/tables/keys.h"
#include "server/common/status.h"
#include "server/iam/policies.h"
#include "server/transport/errors.h"
#include "server/transport/payload.h"
#include "server/values/text.h"

namespace sluice::bigquery::rest {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  // After /projects/{project}; empty for /projects itself.
  Response (*handler)(const Request&);
  absl::Status (*waiting_handler)(const Request&, Reply) = nullptr;
};

constexpr Route kRoutes[] = {
    {"GET", "", ListProjects},
    {"GET", "/serviceAccount", GetServiceAccount},
    {"POST", "/datasets", InsertDataset},
    {"GET", "/datasets", ListDatasets},
    {"GET", "/datasets/{dataset}", GetDataset},
    {"PATCH", "/datasets/{dataset}", UpdateDataset},
    {"PUT", "/datasets/{dataset}", UpdateDataset},
    {"DELETE", "/datasets/{dataset}", DeleteDataset},
    {"POST", "/datasets/{dataset}/tables", InsertTable},
    {"GET", "/datasets/{dataset}/tables", ListTables},
    {"GET", "/datasets/{dataset}/tables/{table}", GetTable},
    {"PATCH", "/datasets/{dataset}/tables/{table}", UpdateTable},
    {"PUT", "/datasets/{dataset}/tables/{table}", UpdateTable},
    {"DELETE", "/datasets/{dataset}/tables/{table}", DeleteTable},
    {"GET", "/datasets/{dataset}/tables/{table}/data", ListRows},
    {"POST", "/datasets/{dataset}/tables/{table}/insertAll", InsertAll},
    {"POST", "/jobs", nullptr, InsertJob},
    {"GET", "/jobs", ListJobs},
    {"GET", "/jobs/{job}", nullptr, GetJob},
    {"POST", "/jobs/{job}/cancel", CancelJob},
    {"DELETE", "/jobs/{job}/delete", DeleteJob},
    {"POST", "/queries", nullptr, Query},
    {"GET", "/queries/{job}", nullptr, GetQueryResults},
};

struct MissingFeature {
  std::string_view path;  // After /projects.
  std::string_view name;
};

constexpr MissingFeature kMissingFeatures[] = {
    {"/*/datasets/*:undelete", "undeleting datasets"},
    {"/*/datasets/*/routines", "the routines API (use DDL)"},
    {"/*/datasets/*/routines/**", "the routines API (use DDL)"},
    {"/*/datasets/*/models", "BigQuery ML models"},
    {"/*/datasets/*/models/**", "BigQuery ML models"},
    {"/*/datasets/*/tables/*/rowAccessPolicies", "row access policies"},
    {"/*/datasets/*/tables/*/rowAccessPolicies/**", "row access policies"},
    {"/*/datasets/*/tables/*/rowAccessPolicies:batchDelete", "row access policies"},
};

// A missing feature is 400, because clients retry most 5xx for minutes.
int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kUnimplemented:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kAlreadyExists:
      return 409;
    case absl::StatusCode::kFailedPrecondition:
      return 412;
    case absl::StatusCode::kResourceExhausted:
      return 403;
    default:
      return 500;
  }
}

transport::HttpResponse ToHttp(Response response) {
  if (response.ok()) return {response->empty() ? 204 : 200, *std::move(response)};
  const absl::Status& error = response.status();
  const int status = HttpStatusOf(error.code());
  const Json detail = {
      {"message", error.message()}, {"domain", "global"}, {"reason", errors::ReasonOf(error)}};
  const Json body = {
      {"error",
       {{"code", status},
        {"message", error.message()},
        {"errors", Json::array({detail})},
        {"status", status == 400 ? "INVALID_ARGUMENT" : absl::StatusCodeToString(error.code())}}}};
  return {status, body.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

void Serve(const Route& route, const Request& request,
           const std::shared_ptr<transport::HttpCall>& call) {
  const auto reply = [call](Response response) { call->Reply(ToHttp(std::move(response))); };
  if (route.handler != nullptr) return reply(route.handler(request));
  if (const absl::Status refusal = route.waiting_handler(request, reply); !refusal.ok())
    reply(refusal);
}

transport::HttpHandler Refuse(absl::Status error) {
  return [error = std::move(error)](const std::shared_ptr<transport::HttpCall>& call, const auto&) {
    call->Reply(ToHttp(error));
  };
}

absl::Status CheckBodySize(const transport::HttpRequest& http) {
  if (http.body.size() <= transport::kLargestApiRequest) return absl::OkStatus();
  return transport::PayloadTooLarge(transport::kLargestApiRequest);
}

void AddPolicyRoutes(Catalog& catalog, transport::MethodTable& table) {
  const auto find = [&catalog](std::string_view path) -> absl::StatusOr<storage::Key> {
    ASSIGN_OR_RETURN(const TableName name, TableName::ParsePath(path));
    ASSIGN_OR_RETURN(const auto found, catalog.GetTable(name));
    return keys::Policy(found->id());
  };
  const auto policies = std::make_shared<iam::Policies>(catalog.environment().store,
                                                        iam::Policies::Rules{"bigquery."}, find);
  for (const std::string_view prefix : {"/bigquery/v2", ""}) {
    for (const std::string_view verb : iam::Policies::kVerbs) {
      table.AddHttp(
          "POST", absl::StrCat(prefix, "/{table=projects/*/datasets/*/tables/*}:", verb),
          [policies, verb](const auto& call, const transport::PathVariables& path) {
            if (const absl::Status size = CheckBodySize(call->request()); !size.ok())
              return call->Reply(ToHttp(size));
            call->Reply(ToHttp(policies->Answer(path.at("table"), verb, call->request().body)));
          });
    }
  }
}

absl::Status BadParameter(std::string_view name, std::string_view value,
                          std::string_view expected) {
  return InvalidArgument("Invalid value for ", name, ": '", Excerpt(value), "' is not ", expected,
                         ".");
}

}  // namespace

std::string Request::Header(std::string_view name) const {
  const auto found = http.headers.find(name);
  return found == http.headers.end() ? "" : found->second;
}

std::string Request::Text(std::string_view name) const {
  const auto found = http.query.find(name);
  return found == http.query.end() ? "" : found->second;
}

absl::StatusOr<bool> Request::Flag(std::string_view name) const {
  const std::string text = Text(name);
  bool flag = false;
  if (text.empty() || absl::SimpleAtob(text, &flag)) return flag;
  return BadParameter(name, text, "true or false");
}

absl::StatusOr<int64_t> Request::Count(std::string_view name, int64_t fallback) const {
  const std::string text = Text(name);
  int64_t count = fallback;
  if (text.empty() || (absl::SimpleAtoi(text, &count) && count >= 0)) return count;
  return BadParameter(name, text, "a non-negative integer");
}

std::vector<std::string> Request::List(std::string_view name) const {
  std::vector<std::string> items = absl::StrSplit(Text(name), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<std::string> Request::Choice(std::string_view name,
                                            std::initializer_list<std::string_view> choices) const {
  std::string text = Text(name);
  if (text.empty() || text.ends_with("_UNSPECIFIED")) return "";
  if (std::ranges::find(choices, text) != choices.end()) return text;
  return BadParameter(name, text, "one of " + absl::StrJoin(choices, ", "));
}

absl::StatusOr<Json> Request::Body() const {
  RETURN_IF_ERROR(CheckBodySize(http));
  absl::StatusOr<Json> body = ParseJson(http.body.empty() ? "{}" : std::string_view(http.body));
  if (body.ok() && body->is_object()) return body;
  return InvalidArgument("Invalid JSON payload received: ",
                         body.ok() ? "expected an object" : body.status().message(), ".");
}

void AddRoutes(Catalog& catalog, jobs::Jobs& jobs, const std::shared_ptr<Uploads>& uploads,
               transport::MethodTable& table) {
  AddDiscovery(table);
  AddPolicyRoutes(catalog, table);
  const auto scans = std::make_shared<ParkedScans>(catalog.environment().runtime.real_clock);
  for (const std::string_view prefix : {"/bigquery/v2/projects", "/projects"}) {
    for (const Route& route : kRoutes) {
      table.AddHttp(
          route.method, absl::StrCat(prefix, route.path.empty() ? "" : "/{project}", route.path),
          [&catalog, &jobs, &route, scans](std::shared_ptr<transport::HttpCall> call,
                                           transport::PathVariables path) {
            catalog.environment().runtime.workers.Post(
                [&catalog, &jobs, &route, scans, call = std::move(call), path = std::move(path)] {
                  Serve(route, {catalog, jobs, *scans, call->request(), path}, call);
                });
          });
    }
    for (const MissingFeature& feature : kMissingFeatures) {
      table.AddHttp("*", absl::StrCat(prefix, feature.path), Refuse(NotSupported(feature.name)));
    }
  }
  table.AddHttp(
      "*", "/upload/bigquery/v2/projects/{project}/jobs",
      [&catalog, &jobs, scans, uploads](std::shared_ptr<transport::HttpCall> call,
                                        transport::PathVariables path) {
        catalog.environment().runtime.workers.Post(
            [&catalog, &jobs, scans, uploads, call = std::move(call), path = std::move(path)] {
              auto response = uploads->Serve({catalog, jobs, *scans, call->request(), path});
              call->Reply(response.ok() ? *std::move(response) : ToHttp(response.status()));
            });
      });
}

}  // namespace sluice::bigquery::rest
