#include "server/console/console.h"

#include <initializer_list>

#include <absl/strings/match.h>

namespace sluice::console {
namespace {

struct File {
  std::string_view name;
  std::string_view contents;
};

constexpr std::initializer_list<File> kFiles = {
#include "page.inc"
};

// Only these files may run or load, and no script may turn text into markup.
constexpr std::string_view kSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view TypeOf(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript";
  if (name.ends_with(".css")) return "text/css";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html";
}

transport::HttpHandler Serve(const File& file) {
  return [&file](const std::shared_ptr<transport::HttpCall>& call, const auto& /*variables*/) {
    call->Reply({.body = std::string(file.contents),
                 .content_type = absl::StrCat(TypeOf(file.name), "; charset=UTF-8"),
                 .headers = {{"Content-Security-Policy", std::string(kSecurityPolicy)},
                             {"X-Content-Type-Options", "nosniff"},
                             {"Cache-Control", "no-cache"}}});
  };
}

}  // namespace

void Register(transport::MethodTable& table) {
  for (const File& file : kFiles) {
    if (file.name == "index.html") {
      for (const char* path : {"/console", "/console/"}) table.AddHttp("GET", path, Serve(file));
    } else {
      table.AddHttp("GET", absl::StrCat("/console/", file.name), Serve(file));
    }
  }
}

std::string Address(std::string_view host, uint16_t port) {
  if (host == "0.0.0.0" || host == "::") host = "localhost";
  const bool ipv6 = absl::StrContains(host, ':');
  return absl::StrCat("http://", ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", port, "/console");
}

}  // namespace sluice::console
