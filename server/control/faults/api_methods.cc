#include "server/control/faults/api_methods.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.h>
#include <nlohmann/json.hpp>

#include "server/common/fault.h"
#include "server/common/wire.h"
#include "server/pubsub/delivery_faults.h"
#include "server/transport/payload.h"

namespace sluice::control::faults {
namespace {

struct RestRoute {
  std::string_view name;
  std::string_view http_method;
  std::string_view path;  // After /projects/P/.
};

constexpr RestRoute kRestRoutes[] = {
    {"tabledata.insertAll", "POST", "datasets/*/tables/*/insertAll"},
    {"tabledata.list", "GET", "datasets/*/tables/*/data"},
    {"jobs.query", "POST", "queries"},
    {"jobs.getQueryResults", "GET", "queries/*"},
    {"jobs.insert", "POST", "jobs"},
    {"jobs.insert", "PUT", "jobs"},  // A part of an upload.
    {"jobs.list", "GET", "jobs"},
    {"jobs.get", "GET", "jobs/*"},
    {"jobs.cancel", "POST", "jobs/*/cancel"},
    {"jobs.delete", "DELETE", "jobs/*/delete"},
    {"datasets.insert", "POST", "datasets"},
    {"datasets.list", "GET", "datasets"},
    {"datasets.get", "GET", "datasets/*"},
    {"datasets.patch", "PATCH", "datasets/*"},
    {"datasets.update", "PUT", "datasets/*"},
    {"datasets.delete", "DELETE", "datasets/*"},
    {"tables.insert", "POST", "datasets/*/tables"},
    {"tables.list", "GET", "datasets/*/tables"},
    {"tables.get", "GET", "datasets/*/tables/*"},
    {"tables.patch", "PATCH", "datasets/*/tables/*"},
    {"tables.update", "PUT", "datasets/*/tables/*"},
    {"tables.delete", "DELETE", "datasets/*/tables/*"},
    {"tables.getIamPolicy", "POST", "datasets/*/tables/*:getIamPolicy"},
    {"tables.setIamPolicy", "POST", "datasets/*/tables/*:setIamPolicy"},
    {"tables.testIamPermissions", "POST", "datasets/*/tables/*:testIamPermissions"},
    {"projects.getServiceAccount", "GET", "serviceAccount"},
};

// The methods that act on each kind of resource. The others act on a project.
constexpr std::pair<std::string_view, std::string_view> kMethodsByCollections[] = {
    {"topics",
     "Publish CreateTopic GetTopic UpdateTopic DeleteTopic ListTopicSubscriptions "
     "ListTopicSnapshots GetIamPolicy SetIamPolicy TestIamPermissions"},
    {"subscriptions",
     "Pull StreamingPull Push Acknowledge ModifyAckDeadline Seek CreateSubscription "
     "GetSubscription UpdateSubscription DeleteSubscription DetachSubscription ModifyPushConfig "
     "GetIamPolicy SetIamPolicy TestIamPermissions"},
    {"snapshots",
     "CreateSnapshot GetSnapshot UpdateSnapshot DeleteSnapshot GetIamPolicy SetIamPolicy "
     "TestIamPermissions"},
    {"schemas",
     "CreateSchema GetSchema CommitSchema RollbackSchema DeleteSchema DeleteSchemaRevision "
     "ListSchemaRevisions GetIamPolicy SetIamPolicy TestIamPermissions"},
    {"jobs", "jobs.get jobs.getQueryResults jobs.cancel jobs.delete"},
    {"datasets",
     "datasets.insert datasets.get datasets.patch datasets.update datasets.delete tables.list"},
    {"datasets/tables",
     "tables.insert tables.get tables.patch tables.update tables.delete tabledata.list "
     "tabledata.insertAll CreateWriteStream BatchCommitWriteStreams CreateReadSession ReadRows "
     "SplitReadStream tables.getIamPolicy tables.setIamPolicy tables.testIamPermissions"},
    {"datasets/tables/streams", "AppendRows GetWriteStream FinalizeWriteStream FlushRows"},
};

// Cuts off and gives the text before the first slash.
std::string_view NextSegment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), segment.size() + 1));
  return segment;
}

// What follows "/projects/" in a path of BigQuery's; empty for any other path.
std::string_view AfterProjects(std::string_view path) {
  absl::ConsumePrefix(&path, "/upload");
  absl::ConsumePrefix(&path, "/bigquery/v2");
  return absl::ConsumePrefix(&path, "/projects/") ? path : "";
}

bool Matches(std::string_view pattern, std::string_view path) {
  while (!pattern.empty() && !path.empty()) {
    std::string_view wanted = NextSegment(pattern);
    const std::string_view segment = NextSegment(path);
    if (absl::ConsumePrefix(&wanted, "*") ? !segment.ends_with(wanted) : segment != wanted) {
      return false;
    }
  }
  return pattern.empty() && path.empty();
}

// The id that the body of a request gives to a new "dataset" or "table", or nothing.
std::string NewId(const std::string& kind, const std::string& body) {
  if (body.size() > transport::kLargestApiRequest) return "";
  const auto resource = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json::json_pointer id("/" + kind + "Reference/" + kind + "Id");
  return resource.contains(id) && resource[id].is_string() ? resource[id].get<std::string>() : "";
}

}  // namespace

bool ApiMethod::Reaches(std::string_view collections) const {
  return collections.empty() || std::ranges::any_of(kMethodsByCollections, [&](const auto& entry) {
           const std::vector<std::string_view> names = absl::StrSplit(entry.second, ' ');
           return entry.first.starts_with(collections) && std::ranges::count(names, name) > 0;
         });
}

void ApiMethods::Gather(const transport::MethodTable& table) {
  using enum ApiMethod::Kind;
  for (const auto& [name, method] : table.methods()) {
    // The trials are Pub/Sub's calls, although the proto that describes them is ours.
    if (name.starts_with("sluice.") && !name.starts_with("sluice.v1.TransformTrials.")) continue;
    methods_.emplace_back(std::string(method.descriptor->name()), name,
                          method.unary ? kUnary : kStream, method.descriptor);
  }
  const std::string push(pubsub::DeliveryFaults::kPush);
  methods_.emplace_back(push, push, kPush);
  for (const RestRoute& route : kRestRoutes) {
    if (route.name != methods_.back().name) {
      methods_.emplace_back(std::string(route.name), absl::StrCat("bigquery.", route.name),
                            kBigQueryRest);
    }
    method_by_route_.push_back(&methods_.back());
  }
}

absl::StatusOr<const ApiMethod*> ApiMethods::Named(std::string_view name) const {
  const std::string ending =
      absl::StrCat(".", absl::StrReplaceAll(absl::StripPrefix(name, "/"), {{"/", "."}}));
  const ApiMethod* found = nullptr;
  std::vector<std::string_view> candidates;
  for (const ApiMethod& method : methods_) {
    if (absl::EqualsIgnoreCase(method.name, name)) return &method;
    if (!absl::EndsWithIgnoreCase("." + method.full_name, ending)) continue;
    found = &method;
    candidates.push_back(method.name);
  }
  if (candidates.size() == 1) return found;
  if (found != nullptr) {
    return InvalidArgument("The method ", Quote(name), " could be any of ",
                           absl::StrJoin(candidates, ", "), ".");
  }
  return InvalidArgument("Unknown method ", Quote(name),
                         ": name an RPC of Pub/Sub or the Storage APIs, such as Publish or "
                         "AppendRows, or a BigQuery REST method, such as tabledata.insertAll.");
}

ApiMethod* ApiMethods::CalledBy(const transport::HttpRequest& request) const {
  std::string_view path = AfterProjects(request.path);
  if (NextSegment(path).empty()) return nullptr;
  for (size_t i = 0; i < std::size(kRestRoutes); ++i) {
    if (kRestRoutes[i].http_method == request.method && Matches(kRestRoutes[i].path, path)) {
      return method_by_route_[i];
    }
  }
  return nullptr;
}

std::string ResourceOf(const ApiMethod& method, std::string_view request) {
  constexpr uint32_t kReadSession = 2;
  constexpr uint32_t kSessionTable = 6;
  constexpr uint32_t kSchemaId = 3;
  if (method.name == "CreateReadSession") {
    return std::string(FieldOf(FieldOf(request, kReadSession), kSessionTable));
  }
  // Every other request starts with the resource's name, or with the resource, which does.
  std::string_view name = FieldOf(request, 1);
  if (method.descriptor->input_type()->FindFieldByNumber(1)->message_type() != nullptr) {
    name = FieldOf(name, 1);
  }
  if (method.name == "CreateSchema") {
    return absl::StrCat(name, "/schemas/", FieldOf(request, kSchemaId));
  }
  // The default stream has two spellings.
  if (std::ranges::count(name, '/') == 6 && absl::ConsumeSuffix(&name, "/_default")) {
    return absl::StrCat(name, "/streams/_default");
  }
  return std::string(name);
}

std::string ResourceOf(const transport::HttpRequest& request) {
  std::vector<std::string> parts = absl::StrSplit(AfterProjects(request.path), '/');
  parts.back() = parts.back().substr(0, parts.back().find(':'));
  for (std::string& part : parts) part = transport::PercentDecode(part);
  if (parts[1] == "queries") parts[1] = "jobs";
  if (request.method == "POST" && parts.size() % 2 == 0) {
    if (parts.back() == "datasets") {
      parts.push_back(NewId("dataset", request.body));
    } else if (parts.back() == "tables") {
      parts.push_back(NewId("table", request.body));
    }
  }
  if (parts.size() % 2 == 0) parts.pop_back();
  return "projects/" + absl::StrJoin(parts, "/");
}

absl::StatusOr<std::string> CollectionsOf(std::string_view resource) {
  const std::vector<std::string_view> parts = absl::StrSplit(resource, absl::MaxSplits('/', 8));
  std::vector<std::string_view> names;
  for (size_t i = 2; i < parts.size(); i += 2) names.push_back(parts[i]);
  std::string collections = absl::StrJoin(names, "/");
  const bool known = names.empty() || std::ranges::any_of(kMethodsByCollections, [&](auto entry) {
                       return entry.first == collections;
                     });
  if (known && parts.size() % 2 == 0 && parts[0] == "projects" &&
      std::ranges::none_of(parts, &std::string_view::empty) && !absl::StrContains(resource, '*')) {
    return collections;
  }
  return InvalidArgument("The resource ", Quote(resource),
                         " is not a full name such as projects/P, projects/P/topics/T or "
                         "projects/P/datasets/D/tables/T.");
}

bool IsWithin(std::string_view resource, std::string_view scope) {
  // A partition and a schema's revision lie below their table and schema.
  return scope.empty() || (absl::ConsumePrefix(&resource, scope) &&
                           (resource.empty() || absl::StrContains("/$@", resource.front())));
}

std::string_view FieldOf(std::string_view message, uint32_t number) {
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) {
    if (field.IsBytes(number)) return field.bytes;
  }
  return "";
}

}  // namespace sluice::control::faults
