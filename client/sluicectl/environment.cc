#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "client/sluicectl/api.h"

namespace sluice::ctl {
namespace {

Json Variables(const Context& context) {
  const std::string url = "http://" + context.server.address();
  // The tools want a token before they call anything. Google would refuse this one.
  constexpr const char* kToken = "sluice";
  Json variables = {
      // The client libraries.
      {"PUBSUB_EMULATOR_HOST", context.server.address()},
      {"BIGQUERY_EMULATOR_HOST", url},
      // gcloud and bq.
      {"CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB", url + "/"},
      {"CLOUDSDK_API_ENDPOINT_OVERRIDES_BIGQUERY", url + "/"},
      {"CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", url + "/"},
      {"CLOUDSDK_AUTH_DISABLE_CREDENTIALS", "true"},
      {"CLOUDSDK_AUTH_ACCESS_TOKEN", kToken},
      {"CLOUDSDK_CORE_CHECK_GCE_METADATA", "false"},
      {"CLOUDSDK_METRICS_ENVIRONMENT", "local"},
      // bq looks for a metadata server whatever the above say. It finds none here.
      {"GCE_METADATA_ROOT", context.server.address()},
      // Terraform.
      {"GOOGLE_PUBSUB_CUSTOM_ENDPOINT", url + "/v1/"},
      {"GOOGLE_BIG_QUERY_CUSTOM_ENDPOINT", url + "/bigquery/v2/"},
      {"GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT", url + "/v1/"},
      {"GOOGLE_RESOURCE_MANAGER_V3_CUSTOM_ENDPOINT", url + "/v3/"},
      {"GOOGLE_CLOUD_BILLING_CUSTOM_ENDPOINT", url + "/v1/"},
      {"GOOGLE_OAUTH_ACCESS_TOKEN", kToken},
  };
  if (context.project.empty()) return variables;
  for (const char* name :
       {"GOOGLE_CLOUD_PROJECT", "PUBSUB_PROJECT_ID", "CLOUDSDK_CORE_PROJECT", "GOOGLE_PROJECT"}) {
    variables[name] = context.project;
  }
  return variables;
}

std::string Assignment(const std::string& format, const std::string& name,
                       const std::string& value) {
  if (format == "dotenv") return absl::StrCat(name, "=", value);
  if (format == "powershell") return absl::StrCat("$Env:", name, " = '", value, "'");
  // An IPv6 address has brackets, which a shell could take for a pattern.
  const std::string word = absl::StrContains(value, '[') ? "'" + value + "'" : value;
  return format == "fish" ? absl::StrCat("set -gx ", name, " ", word, ";")
                          : absl::StrCat("export ", name, "=", word);
}

}  // namespace

void PrintEnvironment(const Context& context, const std::string& format) {
  // The output is for a shell to run, so nothing in it may need escaping.
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("-_.:", c); };
  if (!std::ranges::all_of(context.project, plain)) {
    throw UsageError("'" + context.project + "' is not a project id.");
  }
  const Json variables = Variables(context);
  if (context.json) return PrintJson(variables);
  for (const auto& [name, value] : variables.items()) {
    PrintLine(Assignment(format, name, value.get<std::string>()));
  }
}

}  // namespace sluice::ctl
