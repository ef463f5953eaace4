#include "server/bigquery/rest/discovery.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "server/transport/errors.h"
#include "server/values/documents.h"

namespace sluice::bigquery::rest {
namespace {

struct Method {
  std::string_view id;
  std::string_view http_method;
  std::string_view path;  // After the path of its resource's parent.
  // Those of the query: text, unless followed by ? (a flag), # (a number) or * (repeated text).
  std::string_view parameters;
};

struct Collection {
  std::string_view name;
  std::string_view parent;
  std::vector<Method> methods;
};

// A client crashes on a method or parameter that is not declared, so those that the server refuses
// by name are here too.
std::vector<Collection> Collections() {
  constexpr std::string_view kProject = "projects/{+projectId}";
  constexpr std::string_view kDataset = "projects/{+projectId}/datasets/{+datasetId}";
  constexpr std::string_view kTable =
      "projects/{+projectId}/datasets/{+datasetId}/tables/{+tableId}";
  constexpr std::string_view kPaging = "maxResults# pageToken";
  return {
      {"projects",
       "projects",
       {{"list", "GET", "", kPaging},
        {"getServiceAccount", "GET", "/{+projectId}/serviceAccount"}}},
      {"datasets",
       kProject,
       {{"insert", "POST", "/datasets", "accessPolicyVersion#"},
        {"list", "GET", "/datasets", "all? filter maxResults# pageToken"},
        {"get", "GET", "/datasets/{+datasetId}", "accessPolicyVersion# datasetView"},
        {"patch", "PATCH", "/datasets/{+datasetId}", "accessPolicyVersion# updateMode"},
        {"update", "PUT", "/datasets/{+datasetId}", "accessPolicyVersion# updateMode"},
        {"delete", "DELETE", "/datasets/{+datasetId}", "deleteContents?"},
        {"undelete", "POST", "/datasets/{+datasetId}:undelete"}}},
      {"tables",
       kDataset,
       {{"insert", "POST", "/tables"},
        {"list", "GET", "/tables", kPaging},
        {"get", "GET", "/tables/{+tableId}", "selectedFields view"},
        {"patch", "PATCH", "/tables/{+tableId}", "autodetect_schema?"},
        {"update", "PUT", "/tables/{+tableId}", "autodetect_schema?"},
        {"delete", "DELETE", "/tables/{+tableId}"}}},
      {"tables",
       "{+resource}",
       {{"getIamPolicy", "POST", ":getIamPolicy"},
        {"setIamPolicy", "POST", ":setIamPolicy"},
        {"testIamPermissions", "POST", ":testIamPermissions"}}},
      {"tabledata",
       kTable,
       {{"insertAll", "POST", "/insertAll"},
        {"list", "GET", "/data",
         "maxResults# pageToken selectedFields startIndex formatOptions.useInt64Timestamp? "
         "formatOptions.timestampOutputFormat"}}},
      {"jobs",
       kProject,
       {{"insert", "POST", "/jobs"},
        {"list", "GET", "/jobs",
         "allUsers? maxCreationTime minCreationTime maxResults# pageToken parentJobId projection "
         "stateFilter*"},
        {"get", "GET", "/jobs/{+jobId}", "location"},
        {"cancel", "POST", "/jobs/{+jobId}/cancel", "location"},
        {"delete", "DELETE", "/jobs/{+jobId}/delete", "location"},
        {"query", "POST", "/queries"},
        {"getQueryResults", "GET", "/queries/{+jobId}",
         "location maxResults# pageToken startIndex timeoutMs# formatOptions.useInt64Timestamp? "
         "formatOptions.timestampOutputFormat"}}},
      {"routines",
       kDataset,
       {{"insert", "POST", "/routines"},
        {"list", "GET", "/routines", "filter maxResults# pageToken readMask"},
        {"get", "GET", "/routines/{+routineId}", "readMask"},
        {"update", "PUT", "/routines/{+routineId}"},
        {"delete", "DELETE", "/routines/{+routineId}"}}},
      {"models",
       kDataset,
       {{"list", "GET", "/models", kPaging},
        {"get", "GET", "/models/{+modelId}"},
        {"patch", "PATCH", "/models/{+modelId}"},
        {"delete", "DELETE", "/models/{+modelId}"}}},
      {"rowAccessPolicies", kTable, {{"list", "GET", "/rowAccessPolicies", "pageSize# pageToken"}}},
  };
}

Json QueryParameters(std::string_view list) {
  Json parameters = Json::object();
  for (std::string_view name : absl::StrSplit(list, ' ', absl::SkipEmpty())) {
    Json parameter = {{"location", "query"}, {"type", "string"}};
    if (absl::ConsumeSuffix(&name, "?")) parameter["type"] = "boolean";
    if (absl::ConsumeSuffix(&name, "#")) parameter["type"] = "integer";
    if (absl::ConsumeSuffix(&name, "*")) parameter["repeated"] = true;
    parameters[name] = std::move(parameter);
  }
  return parameters;
}

Json Describe(const Collection& collection, const Method& method) {
  const std::string path = absl::StrCat(collection.parent, method.path);
  Json described = {{"id", absl::StrCat("bigquery.", collection.name, ".", method.id)},
                    {"httpMethod", method.http_method},
                    {"path", path},
                    {"parameters", QueryParameters(method.parameters)}};
  for (std::string_view part : absl::StrSplit(path, absl::ByAnyChar("{}"))) {
    if (!absl::ConsumePrefix(&part, "+")) continue;
    described["parameters"][part] = {{"location", "path"}, {"type", "string"}, {"required", true}};
    described["parameterOrder"].push_back(part);
  }
  if (method.http_method.starts_with('P') && method.id != "cancel")
    described["request"]["$ref"] = "Any";
  if (method.http_method != "DELETE")
    described["response"]["$ref"] =
        absl::StrContains(method.parameters, "pageToken") ? "Page" : "Any";
  return described;
}

Json Document(const std::string& root) {
  // Clients make list_next only where the response declares its token.
  const Json page = {{"nextPageToken", {{"type", "string"}}}};
  Json document = {
      {"kind", "discovery#restDescription"},
      {"discoveryVersion", "v1"},
      {"id", "bigquery:v2"},
      {"name", "bigquery"},
      {"version", "v2"},
      {"protocol", "rest"},
      {"rootUrl", root},
      {"servicePath", "bigquery/v2/"},
      {"basePath", "/bigquery/v2/"},
      {"baseUrl", root + "bigquery/v2/"},
      {"parameters", QueryParameters("alt fields key prettyPrint? quotaUser uploadType")},
      {"schemas",
       {{"Any", {{"id", "Any"}, {"type", "object"}}},
        {"Page", {{"id", "Page"}, {"type", "object"}, {"properties", page}}}}}};
  for (const Collection& collection : Collections()) {
    for (const Method& method : collection.methods)
      document["resources"][collection.name]["methods"][method.id] = Describe(collection, method);
  }
  Json& insert = document["resources"]["jobs"]["methods"]["insert"];
  const Json upload = {{"multipart", true},
                       {"path", "/upload/bigquery/v2/projects/{+projectId}/jobs"}};
  insert["supportsMediaUpload"] = true;
  insert["mediaUpload"] = {{"accept", Json::array({"*/*"})},
                           {"protocols", {{"simple", upload}, {"resumable", upload}}}};
  return document;
}

void Serve(const std::shared_ptr<transport::HttpCall>& call, const transport::PathVariables&) {
  const transport::HttpRequest& request = call->request();
  // bq asks the same address for its other APIs, each of which is v1.
  if (const auto version = request.query.find("version");
      version != request.query.end() && version->second != "v2") {
    return call->Reply(transport::ToHttpResponse(
        absl::NotFoundError("Sluice has a discovery document only for BigQuery v2.")));
  }
  const auto host = request.headers.find("host");
  const Json document = Document(
      absl::StrCat("http://", host == request.headers.end() ? "localhost" : host->second, "/"));
  call->Reply({200, document.dump(-1, ' ', false, Json::error_handler_t::replace)});
}

}  // namespace

void AddDiscovery(transport::MethodTable& table) {
  table.AddHttp("GET", "/$discovery/rest", Serve);
  table.AddHttp("GET", "/discovery/v1/apis/bigquery/v2/rest", Serve);
}

}  // namespace sluice::bigquery::rest
