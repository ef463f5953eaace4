#pragma once

#include <string>
#include <string_view>

#include <absl/strings/str_cat.h>

namespace sluice {

// One project, or all of them.
struct ProjectScope {
  std::string id;  // Empty for all.

  bool all() const { return id.empty(); }
  bool Has(std::string_view project) const { return all() || project == id; }
  // What the full name of each of its resources starts with.
  std::string NamePrefix() const { return absl::StrCat("projects/", id, all() ? "" : "/"); }
  bool Owns(std::string_view name) const { return name.starts_with(NamePrefix()); }
};

}  // namespace sluice
