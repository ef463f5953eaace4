#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/control/config/plan.h"
#include "server/transport/method_table.h"

namespace sluice::config {

// The resources behind a method table, by full name, through its REST routes. Every call waits for
// its reply, so none may be made on an I/O thread or on the shared workers.
class Api {
 public:
  explicit Api(const transport::MethodTable& table) : table_(table) {}

  // A resource's settings, without its name and what only the server sets; null if it is absent.
  absl::StatusOr<Json> Read(std::string_view name) const;
  absl::Status Create(std::string_view name, Json settings) const;
  // Gives it these settings in place of `current`, as Read gave them.
  absl::Status Replace(std::string_view name, Json settings, const Json& current) const;
  absl::Status Delete(std::string_view name) const;
  // The ids in a collection such as projects/p/topics, or "projects" for those with datasets.
  absl::StatusOr<std::vector<std::string>> List(std::string_view collection) const;

  // Puts an error at the message that caused it.
  absl::Status Publish(std::string_view topic, const std::vector<Message>& messages) const;
  // By a load job, so they are in their partitions at once, where DML can change them.
  absl::Status AddRows(std::string_view table, const Rows& rows) const;

 private:
  absl::StatusOr<Json> Send(transport::HttpRequest request) const;
  absl::StatusOr<Json> Call(std::string method, std::string path, const Json& body = {}) const;
  absl::Status Patch(std::string_view name, const Json& settings, const Json& current) const;

  const transport::MethodTable& table_;
};

}  // namespace sluice::config
