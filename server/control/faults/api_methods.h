#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "server/transport/latencies.h"
#include "server/transport/method_table.h"

namespace sluice::control::faults {

// A method of Google's APIs, as fault rules and metrics know it.
struct ApiMethod {
  enum class Kind { kUnary, kStream, kBigQueryRest, kPush };

  // Whether it can act on a resource in these collections, such as "datasets/tables", or below it.
  bool Reaches(std::string_view collections) const;

  std::string name;       // "Publish", "tabledata.insertAll"
  std::string full_name;  // "google.pubsub.v1.Publisher.Publish", "bigquery.tabledata.insertAll"
  Kind kind;
  const google::protobuf::MethodDescriptor* descriptor = nullptr;
  transport::Latencies latencies;
};

class ApiMethods {
 public:
  // Lists the table's methods, but for the control calls, and BigQuery's REST methods.
  void Gather(const transport::MethodTable& table);

  std::deque<ApiMethod>& all() { return methods_; }
  const std::deque<ApiMethod>& all() const { return methods_; }
  // Takes any end of a full name that is not ambiguous, in any letter case.
  absl::StatusOr<const ApiMethod*> Named(std::string_view name) const;
  // The BigQuery method that an HTTP request calls, or null.
  ApiMethod* CalledBy(const transport::HttpRequest& request) const;

 private:
  std::deque<ApiMethod> methods_;
  std::vector<ApiMethod*> method_by_route_;
};

// The resource that a serialized request acts on; empty if it names none.
std::string ResourceOf(const ApiMethod& method, std::string_view request);
// The same for a request that CalledBy knows.
std::string ResourceOf(const transport::HttpRequest& request);

// The collections in a resource's name: "" for a project, "datasets/tables" for a table.
absl::StatusOr<std::string> CollectionsOf(std::string_view resource);
// Whether `resource` is `scope` or lies below it. An empty scope holds everything.
bool IsWithin(std::string_view resource, std::string_view scope);

// The value of a length-delimited field of a serialized message; empty if there is none.
std::string_view FieldOf(std::string_view message, uint32_t number);

}  // namespace sluice::control::faults
