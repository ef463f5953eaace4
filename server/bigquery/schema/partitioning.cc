#include "server/bigquery/schema/partitioning.h"

#include <absl/strings/numbers.h>

#include "server/common/status.h"
#include "server/values/civil.h"
#include "server/values/scanner.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

// Times outside 1960 to 2159 get no partition of their own.
constexpr int64_t kFirstPartitionedTime = -3653 * kMicrosPerDay;
constexpr int64_t kEndOfPartitionedTime = 69'396 * kMicrosPerDay;

// From YYYYMMDDHH down to YYYY.
size_t DecoratorDigits(Partitioning::Unit unit) { return 12 - 2 * static_cast<size_t>(unit); }

}  // namespace

Partition Partitioning::PartitionOf(int64_t value) const {
  if (unit == Unit::kNone) return kUnpartitioned;
  if (unit == Unit::kRange) {
    if (value < range_start || value >= range_end) return kUnpartitioned;
    return value - static_cast<int64_t>((__int128{value} - range_start) % range_interval);
  }
  if (value < kFirstPartitionedTime || value >= kEndOfPartitionedTime) return kUnpartitioned;
  if (unit == Unit::kHour) return FloorDivide(value, kMicrosPerHour) * kMicrosPerHour;
  const int64_t day = FloorDivide(value, kMicrosPerDay);
  if (unit == Unit::kDay) return day * kMicrosPerDay;
  const CivilDate date = ToCivilDate(day);
  return *ToDays(date.year, unit == Unit::kMonth ? date.month : 1, 1) * kMicrosPerDay;
}

std::optional<Partition> Partitioning::Parse(std::string_view decorator) const {
  if (unit == Unit::kNone) return std::nullopt;
  if (decorator == "__UNPARTITIONED__") return kUnpartitioned;
  if (decorator == "__NULL__") return kNullPartition;
  if (unit == Unit::kRange) {
    int64_t start = 0;
    if (absl::SimpleAtoi(decorator, &start) && PartitionOf(start) == start) return start;
    return std::nullopt;
  }
  if (decorator.size() != DecoratorDigits(unit) || Scanner(decorator).Digits() != decorator)
    return std::nullopt;
  Scanner in(decorator);
  const int64_t year = *in.Number(4);
  const int64_t month = in.Number(2).value_or(1);
  const auto days = ToDays(year, month, in.Number(2).value_or(1));
  const int64_t hour = in.Number(2).value_or(0);
  if (!days || hour > 23) return std::nullopt;
  return *days * kMicrosPerDay + hour * kMicrosPerHour;
}

std::string Partitioning::IdOf(Partition partition) const {
  if (partition == kUnpartitioned) return "__UNPARTITIONED__";
  if (partition == kNullPartition) return "__NULL__";
  if (!by_time()) return absl::StrCat(partition);
  return absl::FormatTime("%E4Y%m%d%H", absl::FromUnixMicros(partition), absl::UTCTimeZone())
      .substr(0, DecoratorDigits(unit));
}

absl::StatusOr<std::optional<Partition>> Partitioning::Resolve(const TableName& name) const {
  if (!name.decorator) return std::nullopt;
  if (const auto partition = Parse(*name.decorator)) return partition;
  if (unit == Unit::kNone) {
    return InvalidArgument(
        "Cannot read partition information from a table that is not partitioned: ", name.Id(), "$",
        Excerpt(*name.decorator));
  }
  return InvalidArgument(
      "Invalid partition decorator \"", Excerpt(*name.decorator), "\" for table ", name.Id(),
      ": expected ",
      by_time() ? std::string_view("YYYYMMDDHH", DecoratorDigits(unit)) : "the start of a range",
      ", __NULL__ or __UNPARTITIONED__.");
}

absl::Time Partitioning::ExpiryOf(Partition partition) const {
  if (!by_time() || partition >= kUnpartitioned) return absl::InfiniteFuture();
  // A lifetime counts from the partition's end.
  const absl::TimeZone utc = absl::UTCTimeZone();
  const absl::Time start = absl::FromUnixMicros(partition);
  if (unit == Unit::kHour) return start + absl::Hours(1) + lifetime;
  if (unit == Unit::kDay) return start + absl::Hours(24) + lifetime;
  if (unit == Unit::kMonth)
    return absl::FromCivil(absl::ToCivilMonth(start, utc) + 1, utc) + lifetime;
  return absl::FromCivil(absl::ToCivilYear(start, utc) + 1, utc) + lifetime;
}

}  // namespace sluice::bigquery
