#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/escaping.h>

#include "server/pubsub/names.h"

namespace sluice::pubsub {

template <typename Value>
using ByName = std::map<std::string, Value, std::less<>>;

template <typename Value>
std::vector<Value> ValuesUnder(const ByName<Value>& entries, std::string_view prefix) {
  std::vector<Value> values;
  for (auto at = entries.lower_bound(prefix); at != entries.end() && at->first.starts_with(prefix);
       ++at) {
    values.push_back(at->second);
  }
  return values;
}

// Calls `add` with each entry on the requested page, among those whose name starts with `prefix`.
// Gives the next page's token, which is empty after the last.
template <typename Value, typename Request, typename Function>
absl::StatusOr<std::string> ListPage(const ByName<Value>& entries, std::string_view prefix,
                                     const Request& request, Function add) {
  ASSIGN_OR_RETURN(int room, PageSize(request.page_size()));
  std::string first(prefix);
  if (!request.page_token().empty() &&
      !(absl::WebSafeBase64Unescape(request.page_token(), &first) && first.starts_with(prefix))) {
    return InvalidArgument("Invalid page token (page_token=", Shorten(request.page_token()), ").");
  }
  for (auto at = entries.lower_bound(first); at != entries.end() && at->first.starts_with(prefix);
       ++at) {
    if (room-- == 0) return absl::WebSafeBase64Escape(at->first);
    add(*at->second);
  }
  return "";
}

// The live resources of one kind, by full name.
template <typename Resource>
class Directory {
 public:
  explicit Directory(std::string_view collection) : collection_(collection) {}

  absl::StatusOr<std::shared_ptr<Resource>> Find(std::string_view name) const {
    if (const auto found = entries.find(name); found != entries.end()) return found->second;
    RETURN_IF_ERROR(CheckName(collection_, name));
    return ResourceNotFound(ShortId(name));
  }

  absl::Status CheckAvailable(std::string_view name) const {
    RETURN_IF_ERROR(CheckName(collection_, name));
    return entries.contains(name) ? ResourceExists(ShortId(name)) : absl::OkStatus();
  }

  // For a resource that its creator left unnamed, in the project of `sibling`.
  std::string GenerateName(std::string_view sibling, uint64_t id) const {
    return absl::StrCat("projects/", ProjectId(sibling), "/", collection_, "/generated-", id);
  }

  template <typename Request, typename Function>
  absl::StatusOr<std::string> List(const Request& request, Function add) const {
    RETURN_IF_ERROR(CheckProjectName(request.project()));
    return ListPage(entries, absl::StrCat(request.project(), "/", collection_, "/"), request, add);
  }

  ByName<std::shared_ptr<Resource>> entries;

 private:
  const std::string_view collection_;
};

}  // namespace sluice::pubsub
