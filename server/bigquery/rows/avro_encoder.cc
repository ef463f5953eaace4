#include <algorithm>

#include <absl/strings/ascii.h>
#include <arrow/util/basic_decimal.h>
#include <nlohmann/json.hpp>

#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/read_encoder.h"
#include "server/bigquery/rows/rest_encoder.h"
#include "server/common/avro/encoder.h"
#include "server/common/status.h"
#include "server/values/decimal.h"

namespace sluice::bigquery {
namespace {

using Schema = nlohmann::ordered_json;

struct Style {
  PicosAs picos = PicosAs::kMicros;
  bool display_names = false;
  bool exported = false;
  bool civil_as_text = false;

  bool IsText(const Field& field) const {
    return civil_as_text && (field.type == Type::kDate || field.type == Type::kTime ||
                             field.type == Type::kDateTime);
  }
  bool HasOwnScale(const Field& field) const { return exported && field.precision > 0; }
};

bool IsAvroName(std::string_view name) {
  return !absl::ascii_isdigit(name.front()) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

class SchemaWriter {
 public:
  explicit SchemaWriter(Style style) : style_(style) {}

  absl::StatusOr<Schema> Record(std::string name, const Fields& fields) {
    Schema members = Schema::array();
    for (const Field& field : fields) {
      const bool plain = IsAvroName(field.name);
      if (!plain && !style_.display_names) {
        return InvalidArgument(
            "The column name '", field.name, "' is not a valid Avro name.",
            style_.exported ? "" : " Set enable_display_name_attribute, or use Arrow.");
      }
      if (style_.exported && field.type == Type::kRange)
        return InvalidArgument("Type RANGE is not supported for Avro exports. Field: ", field.name);
      ASSIGN_OR_RETURN(Schema type, TypeOf(field));
      if (field.repeated()) type = {{"type", "array"}, {"items", std::move(type)}};
      if (field.mode == Mode::kNullable) type = Schema::array({"null", std::move(type)});
      // No column's name starts like this.
      Schema member = {{"name", plain ? field.name : absl::StrCat("_colidentifier_", field.id)},
                       {"type", std::move(type)}};
      if (!field.description.empty()) member["doc"] = field.description;
      if (style_.display_names) member["displayName"] = field.name;
      members.push_back(std::move(member));
    }
    return Schema{{"type", "record"}, {"name", std::move(name)}, {"fields", std::move(members)}};
  }

 private:
  static Schema Logical(const char* type, const char* meaning) {
    return {{"type", type}, {"logicalType", meaning}};
  }

  static Schema DecimalOf(int precision, int scale) {
    return {
        {"type", "bytes"}, {"logicalType", "decimal"}, {"precision", precision}, {"scale", scale}};
  }

  absl::StatusOr<Schema> TypeOf(const Field& field) {
    if (style_.IsText(field)) return Schema{{"type", "string"}, {"sqlType", TypeName(field.type)}};
    if (style_.HasOwnScale(field)) return DecimalOf(field.precision, field.scale);
    switch (field.type) {
      case Type::kBool:
        return Schema("boolean");
      case Type::kInt64:
        return Schema("long");
      case Type::kFloat64:
        return Schema("double");
      case Type::kString:
        return Schema("string");
      case Type::kBytes:
        return Schema("bytes");
      case Type::kNumeric:
        return DecimalOf(38, kNumericScale);
      case Type::kBigNumeric:
        return DecimalOf(77, kBigNumericScale);
      case Type::kDate:
        return Logical("int", "date");
      case Type::kTime:
        return Logical("long", "time-micros");
      case Type::kDateTime:
        return Logical("string", "datetime");
      case Type::kPicoTimestamp:
        if (style_.picos == PicosAs::kText) return Logical("string", "timestamp-picos");
        if (style_.picos == PicosAs::kNanos) return Logical("long", "timestamp-nanos");
        [[fallthrough]];
      case Type::kTimestamp:
        return Logical("long", "timestamp-micros");
      case Type::kJson:
      case Type::kGeography:
      case Type::kInterval:
        return Schema{{"type", "string"}, {"sqlType", TypeName(field.type)}};
      default: {
        ASSIGN_OR_RETURN(Schema record, Record(absl::StrCat("__s_", records_++), field.fields));
        if (field.type == Type::kRange) record["sqlType"] = "RANGE";
        return record;
      }
    }
  }

  const Style style_;
  int records_ = 0;
};

class AvroEncoder final : public ReadEncoder {
 public:
  AvroEncoder(Fields fields, Style style, std::string schema)
      : fields_(std::move(fields)), style_(style), schema_(std::move(schema)) {}

  const std::string& schema() const override { return schema_; }

  absl::StatusOr<std::string> Encode(const Rows& rows) const override {
    const std::vector<arrow::ArraySpan> columns = Spans(rows);
    std::string out;
    for (int64_t row = 0, count = rows->num_rows(); row < count; ++row)
      RETURN_IF_ERROR(AppendRecord(out, fields_, columns, row));
    return out;
  }

 private:
  absl::Status AppendRecord(std::string& out, const Fields& fields,
                            const std::vector<arrow::ArraySpan>& columns, int64_t index) const {
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& field = fields[i];
      if (field.repeated()) {
        const auto [begin, end] = BoundsAt(columns[i], index);
        if (end > begin) avro::AppendLong(out, end - begin);
        for (int64_t at = begin; at < end; ++at)
          RETURN_IF_ERROR(AppendValue(out, field, columns[i].child_data[0], at));
        avro::AppendLong(out, 0);
        continue;
      }
      if (field.mode == Mode::kNullable) {
        const bool null = IsNullAt(columns[i], index);
        avro::AppendLong(out, null ? 0 : 1);
        if (null) continue;
      }
      RETURN_IF_ERROR(AppendValue(out, field, columns[i], index));
    }
    return absl::OkStatus();
  }

  absl::Status AppendValue(std::string& out, const Field& field, const arrow::ArraySpan& array,
                           int64_t index) const {
    std::string text;
    if (style_.IsText(field)) {
      AppendRestText(text, field, array, index, TimestampFormat::kIso8601);
      avro::AppendBytes(out, text);
      return absl::OkStatus();
    }
    switch (field.type) {
      case Type::kBool:
        avro::AppendBoolean(out, TruthAt(array, index));
        return absl::OkStatus();
      case Type::kFloat64:
        avro::AppendDouble(out, ValueAt<double>(array, index));
        return absl::OkStatus();
      case Type::kDate:
        avro::AppendLong(out, ValueAt<int32_t>(array, index));
        return absl::OkStatus();
      case Type::kInt64:
      case Type::kTime:
      case Type::kTimestamp:
        avro::AppendLong(out, ValueAt<int64_t>(array, index));
        return absl::OkStatus();
      case Type::kRange:
      case Type::kStruct:
        return AppendRecord(out, field.fields, array.child_data, array.offset + index);
      case Type::kNumeric:
      case Type::kBigNumeric:
        text = FixedBytesAt(array, index, ValueBytes(field.type));
        if (style_.HasOwnScale(field))
          std::memcpy(text.data(), DecimalAtOwnScale(field, array, index).data(), text.size());
        std::ranges::reverse(text);
        break;
      case Type::kDateTime:
        AppendDateTime(text, ValueAt<int64_t>(array, index));
        break;
      case Type::kInterval:
        AppendInterval(text, ValueAt<Interval>(array, index));
        break;
      case Type::kPicoTimestamp:
        if (style_.picos != PicosAs::kText) {
          ASSIGN_OR_RETURN(const int64_t number,
                           Coarsen(ValueAt<Picos>(array, index), style_.picos));
          avro::AppendLong(out, number);
          return absl::OkStatus();
        }
        AppendIsoTimestamp(text, ValueAt<Picos>(array, index), 12);
        break;
      default:
        avro::AppendBytes(out, StringAt(array, index));
        return absl::OkStatus();
    }
    avro::AppendBytes(out, text);
    return absl::OkStatus();
  }

  const Fields fields_;
  const Style style_;
  const std::string schema_;
};

absl::StatusOr<std::unique_ptr<ReadEncoder>> NewEncoder(Fields fields, Style style) {
  ASSIGN_OR_RETURN(const Schema schema,
                   SchemaWriter(style).Record(style.exported ? "Root" : "__root__", fields));
  return std::make_unique<AvroEncoder>(std::move(fields), style, schema.dump());
}

}  // namespace

Decimal DecimalAtOwnScale(const Field& field, const arrow::ArraySpan& array, int64_t index) {
  const arrow::BasicDecimal256 stored(
      *DecimalFromBytes(FixedBytesAt(array, index, ValueBytes(field.type))));
  const int scale = field.type == Type::kNumeric ? kNumericScale : kBigNumericScale;
  return stored.ReduceScaleBy(scale - field.scale, false).native_endian_array();
}

absl::StatusOr<std::unique_ptr<ReadEncoder>> ReadEncoder::ForAvro(Fields fields, PicosAs picos,
                                                                  bool display_names) {
  return NewEncoder(std::move(fields), {.picos = picos, .display_names = display_names});
}

absl::StatusOr<std::unique_ptr<ReadEncoder>> ReadEncoder::ForAvroExport(Fields fields,
                                                                        bool logical_types) {
  return NewEncoder(std::move(fields), {.exported = true, .civil_as_text = !logical_types});
}

}  // namespace sluice::bigquery
