#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <absl/status/status.h>

#include "server/bigquery/load/options.h"
#include "server/bigquery/rows/column.h"

// How CSV and JSON files spell values.
namespace sluice::bigquery::load {

absl::Status PutText(const Options& options, Column& column, int64_t slot, std::string_view text);

// The type that autodetection takes `text` for. Nothing if it is blank.
std::optional<Type> GuessType(const Options& options, std::string_view text);
// The type of a column that has values of both.
std::optional<Type> CommonType(std::optional<Type> a, std::optional<Type> b);

// The rows that autodetection reads.
inline constexpr size_t kSampleRows = 500;
inline constexpr int64_t kSampleBytes = 16 << 20;

}  // namespace sluice::bigquery::load
