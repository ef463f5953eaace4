#include "server/bigquery/rows/rest_encoder.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "server/bigquery/rows/arrow_util.h"
#include "server/values/civil.h"
#include "server/values/decimal.h"
#include "server/values/text.h"

namespace sluice::bigquery {
namespace {

void AppendTimestamp(std::string& out, int64_t micros, TimestampFormat format) {
  switch (format) {
    case TimestampFormat::kSeconds:
      return AppendEpochSeconds(out, micros);
    case TimestampFormat::kMicroseconds:
      return absl::StrAppend(&out, micros);
    case TimestampFormat::kIso8601:
      return AppendIsoTimestamp(out, Picos{micros} * kPicosPerMicro, 6);
  }
}

}  // namespace

void AppendRestText(std::string& out, const Field& field, const arrow::ArraySpan& array,
                    int64_t index, TimestampFormat format) {
  switch (field.type) {
    case Type::kBool:
      out += TruthAt(array, index) ? "true" : "false";
      return;
    case Type::kInt64:
      return absl::StrAppend(&out, ValueAt<int64_t>(array, index));
    case Type::kFloat64: {
      const size_t start = out.size();
      AppendDouble(out, ValueAt<double>(array, index));
      if (out.find_first_not_of("-0123456789", start) == std::string::npos) out += ".0";
      return;
    }
    case Type::kNumeric:
      return AppendDecimal(out, *DecimalFromBytes(FixedBytesAt(array, index, 16)), kNumericScale);
    case Type::kBigNumeric:
      return AppendDecimal(out, ValueAt<Decimal>(array, index), kBigNumericScale);
    case Type::kBytes:
      out += absl::Base64Escape(StringAt(array, index));
      return;
    case Type::kDate:
      return AppendDate(out, ValueAt<int32_t>(array, index));
    case Type::kTime:
      return AppendTime(out, ValueAt<int64_t>(array, index));
    case Type::kDateTime:
      return AppendDateTime(out, ValueAt<int64_t>(array, index));
    case Type::kTimestamp:
      return AppendTimestamp(out, ValueAt<int64_t>(array, index), format);
    case Type::kPicoTimestamp: {
      const auto time = ValueAt<Picos>(array, index);
      if (format == TimestampFormat::kIso8601) return AppendIsoTimestamp(out, time, 12);
      return AppendTimestamp(out, static_cast<int64_t>(FloorDivide(time, kPicosPerMicro)), format);
    }
    case Type::kInterval:
      return AppendInterval(out, ValueAt<Interval>(array, index));
    case Type::kRange:
      for (size_t i = 0; i < 2; ++i) {
        out += i == 0 ? "[" : ", ";
        if (IsNullAt(array.child_data[i], array.offset + index)) {
          out += "UNBOUNDED";
        } else {
          AppendRestText(out, field.fields[i], array.child_data[i], array.offset + index, format);
        }
      }
      out += ')';
      return;
    default:
      return AppendJsonEscaped(out, StringAt(array, index));
  }
}

namespace {

void AppendCell(std::string& out, const Field& field, bool is_array, const arrow::ArraySpan& array,
                int64_t index, TimestampFormat format) {
  if (IsNullAt(array, index)) {
    out += R"({"v":null})";
  } else if (is_array) {
    out += R"({"v":[)";
    const auto [begin, end] = BoundsAt(array, index);
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) out += ',';
      AppendCell(out, field, false, array.child_data[0], i, format);
    }
    out += "]}";
  } else if (field.type == Type::kStruct) {
    out += R"({"v":)";
    AppendRestRow(out, field.fields, array.child_data, array.offset + index, format);
    out += '}';
  } else {
    out += R"({"v":")";
    AppendRestText(out, field, array, index, format);
    out += R"("})";
  }
}

}  // namespace

void AppendRestRow(std::string& out, const Fields& fields,
                   const std::vector<arrow::ArraySpan>& columns, int64_t row,
                   TimestampFormat format) {
  out += R"({"f":[)";
  for (size_t i = 0; i < fields.size(); ++i) {
    if (i > 0) out += ',';
    AppendCell(out, fields[i], fields[i].repeated(), columns[i], row, format);
  }
  out += "]}";
}

}  // namespace sluice::bigquery
