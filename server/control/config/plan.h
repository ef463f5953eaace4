#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

#include "server/control/config/document.h"
#include "server/control/config/sources.h"

namespace sluice::config {

using Json = nlohmann::json;

// In the order of their dependencies.
enum class Kind { kSchema, kTopic, kDataset, kTable, kView, kSubscription };

struct Message {
  Json body;  // A PubsubMessage.
  Field source;
};

struct Rows {
  Field source;
  Json load;  // The settings of the load job.
  std::string content;
  std::vector<Field> lines;  // Where each line of `content` came from, if it was made here.
};

struct Resource {
  Kind kind;
  std::string name;                // Such as projects/p/topics/t or projects/p/datasets/d/tables/t.
  Json settings = Json::object();  // As the REST API takes them, less the name.
  Field source;
  Field name_source;
  bool only_create = false;
  std::vector<Message> messages;
  std::optional<Rows> rows;
};

// What some sources ask for, with each resource after those that it needs.
struct Plan {
  std::vector<Resource> resources;
  std::set<std::string> missing_files;  // If there are any, the plan is incomplete.
};

// Gives the content of a file that a source names, or nothing if it is to be listed as missing.
using FileReader = std::function<absl::StatusOr<std::optional<std::string>>(
    const Source& source, const std::string& name)>;

// `project` is for names that give none, and may be empty.
absl::StatusOr<Plan> ReadPlan(const std::vector<Source>& sources, const std::string& project,
                              const FileReader& read_file);

// Puts a service's refusal of a resource at the field that the refusal speaks of.
absl::Status Blame(const Resource& resource, const absl::Status& refusal);
// Puts the failure of a load job at the row and column that it names.
absl::Status Blame(const Rows& rows, const absl::Status& failure);

}  // namespace sluice::config
