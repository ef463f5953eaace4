#include "server/transport/browser_guard.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

namespace sluice::transport {
namespace {

bool IsTrusted(const std::string& name, const std::vector<std::string>& allowed_hosts) {
  // The C++ client sends Google's host name whatever its endpoint is.
  constexpr std::array kSuffixes = {".localhost", ".internal", ".local", ".googleapis.com"};
  in_addr address{};
  return name.starts_with('[') || !absl::StrContains(name, '.') ||
         inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         std::ranges::any_of(kSuffixes, [&](const char* end) { return name.ends_with(end); }) ||
         std::ranges::any_of(allowed_hosts, [&](const std::string& allowed) {
           return absl::EqualsIgnoreCase(allowed, name);
         });
}

}  // namespace

absl::Status CheckNotFromForeignPage(const HttpRequest& request,
                                     const std::vector<std::string>& allowed_hosts) {
  const auto found = request.headers.find("host");
  const std::string host =
      found == request.headers.end() ? "" : absl::AsciiStrToLower(found->second);
  const std::string name(absl::StripSuffix(std::string_view(host).substr(0, host.find(':')), "."));
  if (!IsTrusted(name, allowed_hosts)) {
    return absl::PermissionDeniedError(absl::StrCat(
        "The Host '", name, "' is refused, because a web page could use such a name to",
        " reach this server. If it is yours, start Sluice with --allow-host ", name, "."));
  }
  const auto origin = request.headers.find("origin");
  if (origin != request.headers.end() &&
      !absl::EqualsIgnoreCase(origin->second, "http://" + host) &&
      !absl::EqualsIgnoreCase(origin->second, "https://" + host)) {
    return absl::PermissionDeniedError(
        absl::StrCat("Requests from the foreign Origin '", origin->second, "' are refused."));
  }
  // A script, image or frame is fetched without an Origin. A link may be followed.
  const auto header = [&](std::string_view wanted) {
    const auto entry = request.headers.find(wanted);
    return entry == request.headers.end() ? std::string_view() : std::string_view(entry->second);
  };
  const std::string_view site = header("sec-fetch-site");
  if ((site == "cross-site" || site == "same-site") &&
      (request.method != "GET" || header("sec-fetch-dest") != "document")) {
    return absl::PermissionDeniedError("Requests that a foreign page makes are refused.");
  }
  return absl::OkStatus();
}

}  // namespace sluice::transport
