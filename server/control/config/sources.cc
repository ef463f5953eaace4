#include "server/control/config/sources.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "server/common/status.h"

namespace sluice::config {
namespace {

using nlohmann::json;

constexpr size_t kLargestConfig = 64 << 20;
constexpr size_t kLargestFile = 1 << 30;

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t most) {
  std::ifstream file(path, std::ios::binary);
  std::string content;
  std::error_code no_size;  // A pipe has none.
  const size_t size = std::filesystem::file_size(path, no_size);
  bool fits = no_size || size <= most;
  std::array<char, 1 << 16> block{};
  while (fits && file) {
    file.read(block.data(), block.size());
    content.append(block.data(), file.gcount());
    fits = content.size() <= most;
  }
  if (!fits) return InvalidArgument(path.string(), " is larger than ", most >> 20, " MiB.");
  if (file.eof()) return content;
  return InvalidArgument("Cannot read ", path.string(), ": ",
                         std::generic_category().message(errno), ".");
}

Source NamesAlone(std::string_view name, const json& document) {
  return {std::string(name), document.dump(-1, ' ', false, json::error_handler_t::replace), true};
}

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts = absl::StrSplit(text, separator, absl::SkipWhitespace());
  for (std::string& part : parts) absl::StripAsciiWhitespace(&part);
  return parts;
}

// subscription := NAME | NAME "+" URL      (with | for each colon; the scheme defaults to http)
json ReadSubscription(std::string_view text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('+', 1));
  json subscription = {{"name", parts.first}};
  if (const std::string url = absl::StrReplaceAll(parts.second, {{"|", ":"}}); !url.empty()) {
    subscription["pushConfig"]["pushEndpoint"] =
        absl::StrContains(url, "://") ? url : "http://" + url;
  }
  return subscription;
}

// value := PROJECT ("," TOPIC (":" subscription)*)*
absl::StatusOr<Source> ReadVariable(std::string_view name, std::string_view value) {
  const std::vector<std::string> parts = Split(value, ',');
  if (parts.size() < 2) {
    return InvalidArgument(name, ": Expected a project and its topics, such as ",
                           "project,topic1:subscription1:subscription2,topic2.");
  }
  json document = {{"project", parts[0]}};
  for (size_t index = 1; index < parts.size(); ++index) {
    json topic = json::object();
    for (const std::string& part : Split(parts[index], ':')) {
      if (!topic.emplace("name", part).second)
        topic["subscriptions"].push_back(ReadSubscription(part));
    }
    document["topics"].push_back(std::move(topic));
  }
  return NamesAlone(name, document);
}

}  // namespace

absl::StatusOr<std::vector<Source>> GatherSources(const Seeds& seeds) {
  std::vector<Source> sources;
  for (const std::string& file : seeds.files) {
    ASSIGN_OR_RETURN(std::string content, ReadFile(file, kLargestConfig));
    sources.push_back({file, std::move(content)});
  }
  if (!seeds.datasets.empty())
    sources.push_back(NamesAlone("--dataset", {{"datasets", seeds.datasets}}));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string_view, std::string_view> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    std::string_view number = variable.first;
    if (!absl::ConsumePrefix(&number, "PUBSUB_PROJECT") || number.empty() ||
        !std::ranges::all_of(number, absl::ascii_isdigit) || variable.second.empty())
      continue;
    ASSIGN_OR_RETURN(sources.emplace_back(), ReadVariable(variable.first, variable.second));
  }
  return sources;
}

absl::StatusOr<std::string> ReadBeside(const Source& source, const std::string& name) {
  return ReadFile(std::filesystem::path(source.name).parent_path() / name, kLargestFile);
}

}  // namespace sluice::config
