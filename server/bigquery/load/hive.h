#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/bigquery/load/file.h"

// Hive's layout, in which the folders above a file give its rows more columns:
//   PREFIX/day=2025-06-01/country=NZ/part-0.parquet
namespace sluice::bigquery::load {

using KeyValues = std::vector<std::pair<std::string, std::optional<std::string>>>;

// Nothing without Hive partitioning.
KeyValues HiveValues(const Options& options, const File& file);
// The keys, which all files must share, as the fields of a REST schema.
Json HiveFields(const Options& options, const std::vector<File>& files);

}  // namespace sluice::bigquery::load
