#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/bigquery/rows/block.h"

namespace sluice::bigquery {

enum class TimestampFormat { kSeconds, kMicroseconds, kIso8601 };

// Adds the inside of the JSON string that a value other than a record is shown as.
void AppendRestText(std::string& out, const Field& field, const arrow::ArraySpan& array,
                    int64_t index, TimestampFormat format);

// Adds one row as the REST API shows it: {"f":[{"v":...}]}. `columns` are those of `fields`.
void AppendRestRow(std::string& out, const Fields& fields,
                   const std::vector<arrow::ArraySpan>& columns, int64_t row,
                   TimestampFormat format);

}  // namespace sluice::bigquery
