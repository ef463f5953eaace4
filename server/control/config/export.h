#pragma once

#include <set>
#include <string>

#include <absl/status/statusor.h>

namespace sluice::config {

class Api;

// A config file, in YAML or JSON, for the resources of the projects with these ids.
absl::StatusOr<std::string> Export(const Api& api, const std::set<std::string>& projects,
                                   bool as_json);

}  // namespace sluice::config
