#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace sluice::config {

// The bytes of a config file.
struct Source {
  std::string name;
  std::string content;
  bool only_create = false;  // It gives names alone, so what exists keeps its settings.
};

// What the flags ask to have in place at start.
struct Seeds {
  std::vector<std::string> files;
  std::string project;
  std::vector<std::string> datasets;
};

// The files, then the datasets and the PUBSUB_PROJECTn variables as if they were files.
absl::StatusOr<std::vector<Source>> GatherSources(const Seeds& seeds);

// Reads a file that a source names, from the source's folder.
absl::StatusOr<std::string> ReadBeside(const Source& source, const std::string& name);

}  // namespace sluice::config
