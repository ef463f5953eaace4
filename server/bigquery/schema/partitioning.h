#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <absl/time/time.h>

#include "server/bigquery/schema/field.h"
#include "server/bigquery/schema/names.h"

namespace sluice::bigquery {

// The microsecond at which a time partition starts, or the lowest value of an integer range.
using Partition = int64_t;
inline constexpr Partition kNullPartition = INT64_MAX;
// Also the one partition of a table that has no partitioning.
inline constexpr Partition kUnpartitioned = INT64_MAX - 1;

struct Partitioning {
  enum class Unit { kNone, kHour, kDay, kMonth, kYear, kRange };

  Unit unit = Unit::kNone;
  std::optional<Field> column;  // Without one, a row goes by the time at which it became visible.
  int64_t range_start = 0;
  int64_t range_end = 0;
  int64_t range_interval = 0;
  absl::Duration lifetime = absl::InfiniteDuration();

  bool by_time() const { return unit != Unit::kNone && unit != Unit::kRange; }

  // Where a time in microseconds, or an integer, belongs.
  Partition PartitionOf(int64_t value) const;
  // Reads what follows the '$' of a decorator, such as 20250601 or __NULL__.
  std::optional<Partition> Parse(std::string_view decorator) const;
  // The reverse of Parse.
  std::string IdOf(Partition partition) const;
  // The partition that a name's decorator stands for, if it has one.
  absl::StatusOr<std::optional<Partition>> Resolve(const TableName& name) const;
  absl::Time ExpiryOf(Partition partition) const;
};

}  // namespace sluice::bigquery
