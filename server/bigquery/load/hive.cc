#include "server/bigquery/load/hive.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "server/bigquery/load/formats.h"
#include "server/bigquery/load/text_values.h"
#include "server/sql/error.h"
#include "server/transport/path_template.h"
#include "server/values/text.h"

namespace sluice::bigquery::load {
namespace {

constexpr size_t kMostKeys = 10;

bool CanBeKey(std::optional<Type> type) {
  return type == Type::kString || type == Type::kInt64 || type == Type::kDate ||
         type == Type::kTimestamp;
}

// In CUSTOM mode the prefix goes on with the keys: PREFIX/{day:DATE}/{country:STRING}.
size_t EndOfFolder(const Options& options) {
  return options.hive_mode == "CUSTOM" ? options.hive_prefix.find('{') : std::string::npos;
}

Fields DeclaredKeys(const Options& options) {
  Fields keys;
  const size_t begin = std::min(EndOfFolder(options), options.hive_prefix.size());
  const std::string_view declared = std::string_view(options.hive_prefix).substr(begin);
  for (std::string_view key : absl::StrSplit(declared, '/', absl::SkipEmpty())) {
    const bool braced = absl::ConsumePrefix(&key, "{") && absl::ConsumeSuffix(&key, "}");
    const std::pair<std::string, std::string> parts = absl::StrSplit(key, ':');
    const std::optional<Type> type = ParseTypeName(parts.second);
    if (!braced || !CanBeKey(type)) {
      sql::Check(InvalidArgument("Invalid partition key '", Excerpt(key),
                                 "' in sourceUriPrefix: expected {NAME:TYPE}, with STRING, "
                                 "INTEGER, DATE or TIMESTAMP."));
    }
    keys.push_back({0, parts.first, *type});
  }
  return keys;
}

}  // namespace

KeyValues HiveValues(const Options& options, const File& file) {
  KeyValues values;
  if (options.hive_mode.empty()) return values;
  std::string folder = options.hive_prefix.substr(0, EndOfFolder(options));
  if (!folder.ends_with('/')) folder += '/';
  std::string_view path = file.uri;
  if (!absl::ConsumePrefix(&path, folder))
    file.Fail("The file is not under the sourceUriPrefix " + folder + ".");
  const std::vector<std::string_view> segments = absl::StrSplit(path, '/');
  for (size_t i = 0; i + 1 < segments.size() && absl::StrContains(segments[i], '='); ++i) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(segments[i], absl::MaxSplits('=', 1));
    values.emplace_back(parts.first, std::nullopt);
    if (parts.second != "__HIVE_DEFAULT_PARTITION__")
      values.back().second = transport::PercentDecode(parts.second);
  }
  if (values.empty() || values.size() > kMostKeys) {
    file.Fail(absl::StrCat("Expected 1 to ", kMostKeys, " folders named KEY=VALUE right after ",
                           folder, "."));
  }
  return values;
}

Json HiveFields(const Options& options, const std::vector<File>& files) {
  Json fields = Json::array();
  if (options.hive_mode.empty()) return fields;
  Fields keys = DeclaredKeys(options);
  std::vector<std::optional<Type>> guessed(kMostKeys);
  for (const File& file : files) {
    const KeyValues values = HiveValues(options, file);
    if (keys.empty()) {
      for (const auto& [name, value] : values) keys.push_back({0, name, Type::kString});
    }
    if (!std::ranges::equal(keys, values, absl::EqualsIgnoreCase, &Field::name,
                            &KeyValues::value_type::first)) {
      file.Fail("Partition keys must be the same, and in the same order, for all files.");
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (const auto& value = values[i].second)
        guessed[i] = CommonType(guessed[i], GuessType({}, *value).value_or(Type::kString));
    }
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    const bool inferred = options.hive_mode == "AUTO" && CanBeKey(guessed[i]);
    fields.push_back(
        FieldOf(keys[i].name, inferred ? guessed[i].value_or(Type::kString) : keys[i].type));
  }
  return fields;
}

}  // namespace sluice::bigquery::load
