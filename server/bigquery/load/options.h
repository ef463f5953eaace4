#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/bigquery/schema/field.h"
#include "server/values/documents.h"

// Reads files as rows, for load jobs and external tables. Like SQL, it throws sql::Error.
namespace sluice::bigquery::load {

// These check what a client sent, and make of it what is stored and shown.
absl::StatusOr<Json> ReadLoadSettings(const Json& sent);
absl::StatusOr<Json> ReadExternalSettings(const Json& sent);
// Moves those of a load's settings that belong to a format into csvOptions and its like.
Json GroupForExternalTable(Json settings);

enum class Format { kCsv, kJson, kAvro, kParquet, kOrc };

// How to read the files. Detection fills in some of what the client left open.
struct Options {
  // Each takes what the matching function above has checked.
  static Options OfLoad(const Json& settings);
  static Options OfExternalTable(const Json& settings);

  bool self_describing() const { return format >= Format::kAvro; }
  Type DecimalType(int precision, int scale) const;
  // The column that a file's header or schema stands for.
  std::string ColumnName(std::string_view name) const;

  Format format = Format::kCsv;
  std::vector<std::string> uris;
  bool uris_are_manifests = false;
  bool autodetect = false;
  bool ignore_unknown_values = false;
  int64_t max_bad_records = 0;
  std::string name_map;
  std::string hive_mode;  // Empty without Hive partitioning.
  std::string hive_prefix;
  bool hive_requires_filter = false;

  // CSV and JSON. The formats are those of PARSE_TIMESTAMP.
  std::string encoding;
  std::optional<absl::TimeZone> time_zone;
  std::string date_format;
  std::string datetime_format;
  std::string time_format;
  std::string timestamp_format;

  // CSV.
  std::string delimiter;  // Empty until it is known.
  std::optional<char> quote = '"';
  std::optional<int64_t> skip_leading_rows;
  std::optional<bool> match_by_name;
  bool allow_quoted_newlines = false;
  bool allow_jagged_rows = false;
  bool preserve_control_characters = false;
  std::vector<std::string> null_markers;

  // The self-describing formats.
  std::string reference_uri;
  std::vector<std::string> decimal_targets;
  // As JSON, by a column's path in lower case. They come from the file that gives the schema.
  std::map<std::string, std::string> avro_defaults;
  bool avro_logical_types = false;
  bool enum_as_string = false;
  bool list_inference = false;
  bool maps_as_arrays = false;
};

}  // namespace sluice::bigquery::load
