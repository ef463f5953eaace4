#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/status.h>
#include <arrow/type_fwd.h>

#include "server/bigquery/rows/column.h"

namespace sluice::bigquery {

// How the values of an Arrow array go into a column. Whoever makes it has checked that they fit.
struct ArrowPlan {
  // The column is a record whose only child takes the value.
  static constexpr arrow::Type::type kWrapper = arrow::Type::EXTENSION;
  // The values go nowhere, and the column is that of their parent.
  static constexpr arrow::Type::type kIgnored = arrow::Type::NA;

  // Without children.
  static ArrowPlan Of(const arrow::DataType& type, Column& column);

  Column* column = nullptr;
  arrow::Type::type type = kIgnored;
  int decimal_scale = 0;
  int64_t picos_per_tick = 0;
  std::vector<ArrowPlan> children;
};

// Puts the values at `index` of `arrays`, one for each child of the plan, at `slot`.
absl::Status PutArrowFields(const ArrowPlan& plan, const std::vector<arrow::ArraySpan>& arrays,
                            int64_t index, int64_t slot);
// The same for `count` rows from `index` on, a column at a time, for RowBatch::AddColumns.
bool PutArrowColumns(const ArrowPlan& plan, const std::vector<arrow::ArraySpan>& arrays,
                     int64_t index, int64_t count, int64_t slot);

}  // namespace sluice::bigquery
