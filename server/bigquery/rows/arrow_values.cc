#include "server/bigquery/rows/arrow_values.h"

#include <array>

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "server/bigquery/rows/arrow_util.h"
#include "server/common/status.h"

namespace sluice::bigquery {
namespace {

// By arrow::TimeUnit.
constexpr std::array<int64_t, 4> kPicosPerTick = {kPicosPerSecond, kPicosPerSecond / 1000,
                                                  kPicosPerMicro, 1000};

absl::Status PutValue(const ArrowPlan& plan, const arrow::ArraySpan& array, int64_t index,
                      int64_t slot);

[[gnu::noinline]] absl::Status PutRecord(const ArrowPlan& plan, const arrow::ArraySpan& array,
                                         int64_t index, int64_t slot) {
  Column& column = *plan.column;
  RETURN_IF_ERROR(column.OpenRecord(slot));
  RETURN_IF_ERROR(PutArrowFields(plan, array.child_data, array.offset + index, slot));
  return column.CloseRecord(slot);
}

[[gnu::noinline]] absl::Status PutWrapped(const ArrowPlan& plan, const arrow::ArraySpan& array,
                                          int64_t index, int64_t slot) {
  RETURN_IF_ERROR(plan.column->OpenRecord(slot));
  if (!IsNullAt(array, index)) RETURN_IF_ERROR(PutValue(plan.children[0], array, index, slot));
  return plan.column->CloseRecord(slot);
}

[[gnu::noinline]] absl::Status PutElements(const ArrowPlan& plan, const arrow::ArraySpan& array,
                                           int64_t index, int64_t slot) {
  const auto [begin, end] = BoundsAt(array, index);
  RETURN_IF_ERROR(plan.column->Charge(end - begin));
  for (int64_t i = begin; i < end; ++i) {
    if (IsNullAt(array.child_data[0], i) && plan.children[0].type != ArrowPlan::kWrapper)
      return plan.column->Invalid("An array cannot hold NULL");
    RETURN_IF_ERROR(
        PutValue(plan.children[0], array.child_data[0], i, plan.column->AddElement(slot)));
  }
  return absl::OkStatus();
}

absl::Status PutValue(const ArrowPlan& plan, const arrow::ArraySpan& array, int64_t index,
                      int64_t slot) {
  Column& column = *plan.column;
  switch (plan.type) {
    case arrow::Type::BOOL:
      return column.PutInteger(slot, TruthAt(array, index) ? 1 : 0);
    case arrow::Type::INT8:
      return column.PutInteger(slot, ValueAt<int8_t>(array, index));
    case arrow::Type::UINT8:
      return column.PutInteger(slot, ValueAt<uint8_t>(array, index));
    case arrow::Type::INT16:
      return column.PutInteger(slot, ValueAt<int16_t>(array, index));
    case arrow::Type::UINT16:
      return column.PutInteger(slot, ValueAt<uint16_t>(array, index));
    case arrow::Type::INT32:
    case arrow::Type::DATE32:
      return column.PutInteger(slot, ValueAt<int32_t>(array, index));
    case arrow::Type::UINT32:
      return column.PutInteger(slot, ValueAt<uint32_t>(array, index));
    case arrow::Type::INT64:
      return column.PutInteger(slot, ValueAt<int64_t>(array, index));
    case arrow::Type::UINT64:
      return column.PutUnsigned(slot, ValueAt<uint64_t>(array, index));
    case arrow::Type::FLOAT:
      return column.PutDouble(slot, ValueAt<float>(array, index));
    case arrow::Type::DOUBLE:
      return column.PutDouble(slot, ValueAt<double>(array, index));
    case arrow::Type::DECIMAL128:
      return column.PutDecimal(slot, *DecimalFromBytes(FixedBytesAt(array, index, 16)),
                               plan.decimal_scale);
    case arrow::Type::DECIMAL256:
      return column.PutDecimal(slot, ValueAt<Decimal>(array, index), plan.decimal_scale);
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      return column.PutText(slot, StringAt(array, index));
    case arrow::Type::TIME64:
    case arrow::Type::TIMESTAMP: {
      const auto time = ValueAt<int64_t>(array, index);
      if (plan.picos_per_tick == kPicosPerMicro && column.field().type != Type::kPicoTimestamp)
        return column.PutMicros(slot, time);
      return column.PutInstant(slot, Picos{time} * plan.picos_per_tick);
    }
    case arrow::Type::INTERVAL_MONTHS:
      return column.PutInterval(slot, {.months = ValueAt<int32_t>(array, index)});
    case arrow::Type::INTERVAL_DAY_TIME: {
      const auto [days, millis] = ValueAt<std::array<int32_t, 2>>(array, index);
      return column.PutInterval(slot, {.days = days, .nanos = int64_t{millis} * 1'000'000});
    }
    case arrow::Type::INTERVAL_MONTH_DAY_NANO:
      return column.PutInterval(slot, ValueAt<Interval>(array, index));
    case arrow::Type::LIST:
    case arrow::Type::MAP:
      return PutElements(plan, array, index, slot);
    case ArrowPlan::kWrapper:
      return PutWrapped(plan, array, index, slot);
    case ArrowPlan::kIgnored:
      return absl::OkStatus();
    default:
      return PutRecord(plan, array, index, slot);
  }
}

// Whether the array's values are stored as they are.
bool IsVerbatim(const ArrowPlan& plan) {
  const Type type = plan.column->field().type;
  switch (plan.type) {
    case arrow::Type::BOOL:
      return type == Type::kBool;
    case arrow::Type::INT64:
      return type == Type::kInt64;
    case arrow::Type::DOUBLE:
      return type == Type::kFloat64;
    case arrow::Type::DATE32:
      return type == Type::kDate;
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      return type == Type::kString || type == Type::kBytes;
    case arrow::Type::TIME64:
    case arrow::Type::TIMESTAMP:
      return plan.picos_per_tick == kPicosPerMicro;
    default:
      return false;
  }
}

bool IsAligned(const arrow::ArraySpan& array) {
  return reinterpret_cast<uintptr_t>(array.buffers[1].data) % sizeof(int64_t) == 0;
}

}  // namespace

ArrowPlan ArrowPlan::Of(const arrow::DataType& type, Column& column) {
  ArrowPlan plan{&column, type.id()};
  if (arrow::is_decimal(type.id()))
    plan.decimal_scale = static_cast<const arrow::DecimalType&>(type).scale();
  if (type.id() == arrow::Type::TIMESTAMP)
    plan.picos_per_tick = kPicosPerTick[static_cast<const arrow::TimestampType&>(type).unit()];
  if (type.id() == arrow::Type::TIME64)
    plan.picos_per_tick = kPicosPerTick[static_cast<const arrow::TimeType&>(type).unit()];
  return plan;
}

// The hot loop, into which PutValue is inlined.
[[gnu::flatten]] absl::Status PutArrowFields(const ArrowPlan& plan,
                                             const std::vector<arrow::ArraySpan>& arrays,
                                             int64_t index, int64_t slot) {
  for (size_t i = 0; i < plan.children.size(); ++i) {
    if (!IsNullAt(arrays[i], index))
      RETURN_IF_ERROR(PutValue(plan.children[i], arrays[i], index, slot));
  }
  return absl::OkStatus();
}

bool PutArrowColumns(const ArrowPlan& plan, const std::vector<arrow::ArraySpan>& arrays,
                     int64_t index, int64_t count, int64_t slot) {
  for (size_t i = 0; i < plan.children.size(); ++i) {
    const ArrowPlan& child = plan.children[i];
    const arrow::ArraySpan& array = arrays[i];
    if (IsVerbatim(child) && child.column->takes_arrays() && IsAligned(array)) {
      if (!child.column->PutArray(slot, array, index, count)) return false;
      continue;
    }
    for (int64_t row = 0; row < count; ++row) {
      if (!IsNullAt(array, index + row) && !PutValue(child, array, index + row, slot + row).ok())
        return false;
    }
  }
  return true;
}

}  // namespace sluice::bigquery
