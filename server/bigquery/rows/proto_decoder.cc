#include <algorithm>
#include <bit>
#include <optional>

#include <absl/strings/ascii.h>
#include <google/cloud/bigquery/storage/v1/annotations.pb.h>
#include <google/cloud/bigquery/storage/v1/protobuf.pb.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/wire_format.h>

#include "server/bigquery/rows/append_decoder.h"
#include "server/common/status.h"
#include "server/common/wire.h"

namespace sluice::bigquery {
namespace {

namespace api = google::cloud::bigquery::storage::v1;
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormat;
using google::protobuf::internal::WireFormatLite;

// What to do with a field's value on the wire.
enum class Step : uint8_t {
  kInt64,
  kInt32,
  kUint32,
  kUint64,
  kZigZag,
  kDouble,
  kFloat,
  kText,
  kBytes,
  kEnumName,
  kRecord,
  kWrapper,
  kTimestamp,
  kPicoTimestamp,
  kDuration,
};

struct MessagePlan;

struct FieldPlan {
  Column* column = nullptr;  // Takes the values; for a repeated field, the elements.
  Column* array = nullptr;
  Step step = Step::kInt64;
  wire::Type wire_type = wire::Type::kVarint;
  std::unique_ptr<MessagePlan> message;
  std::unique_ptr<FieldPlan> wrapped;
  absl::flat_hash_map<int32_t, std::string> enum_names;

  // For a field that proto2 declares required, or gives a default.
  std::optional<wire::Field> default_value;
  std::string default_bytes;
};

struct MessagePlan {
  std::vector<FieldPlan> fields;
  std::vector<const FieldPlan*> by_low_number;
  absl::flat_hash_map<uint32_t, const FieldPlan*> by_high_number;
  std::vector<const FieldPlan*> never_unset;

  const FieldPlan* Find(uint32_t number) const {
    if (number < by_low_number.size()) [[likely]]
      return by_low_number[number];
    const auto found = by_high_number.find(number);
    return found == by_high_number.end() ? nullptr : found->second;
  }
};

[[gnu::cold, gnu::noinline]] absl::Status Undecodable() {
  return InvalidArgument("The row is not a valid serialization of the writer schema's message.");
}

absl::Status PutValue(const FieldPlan& plan, const wire::Field& value, int64_t slot);

// Timestamp, Duration and their kind: seconds in field 1 and a fraction in field 2.
absl::Status PutSeconds(const FieldPlan& plan, std::string_view bytes, int64_t slot) {
  int64_t seconds = 0;
  int64_t fraction = 0;
  wire::Reader reader(bytes);
  for (wire::Field field; reader.Next(field);) {
    if (field.type != wire::Type::kVarint) return Undecodable();
    if (field.number <= 2)
      (field.number == 1 ? seconds : fraction) = static_cast<int64_t>(field.scalar);
  }
  if (reader.malformed()) return Undecodable();
  const Picos picos = Picos{fraction} * (plan.step == Step::kPicoTimestamp ? 1 : 1000);
  if (picos >= kPicosPerSecond || picos <= (plan.step == Step::kDuration ? -kPicosPerSecond : -1)) {
    return plan.column->Invalid(
        absl::StrCat("The fraction of a second is out of range: ", fraction));
  }
  const Picos total = Picos{seconds} * kPicosPerSecond + picos;
  if (plan.step != Step::kDuration) return plan.column->PutInstant(slot, total);
  if (total / 1000 > INT64_MAX || total / 1000 < INT64_MIN) {
    return plan.column->Invalid("Interval field value is out of range");
  }
  return plan.column->PutInterval(slot, {.nanos = static_cast<int64_t>(total / 1000)});
}

absl::Status PutWrapped(const FieldPlan& plan, std::string_view bytes, int64_t slot) {
  wire::Field value;
  wire::Reader reader(bytes);
  for (wire::Field field; reader.Next(field);) {
    if (field.number != 1) continue;
    if (field.type != plan.wire_type) return Undecodable();
    value = field;
  }
  return reader.malformed() ? Undecodable() : PutValue(plan, value, slot);
}

[[gnu::noinline]] absl::Status PutElements(const FieldPlan& plan, const wire::Field& field,
                                           int64_t slot) {
  if (field.type == plan.wire_type) return PutValue(plan, field, plan.array->AddElement(slot));
  if (field.type != wire::Type::kBytes) return Undecodable();
  wire::Field element{.type = plan.wire_type};
  for (wire::Reader packed(field.bytes); !packed.done();) {
    if (!packed.Value(element)) return Undecodable();
    RETURN_IF_ERROR(PutValue(plan, element, plan.array->AddElement(slot)));
  }
  return absl::OkStatus();
}

[[gnu::noinline]] absl::Status FillUnset(const MessagePlan& message, int64_t slot) {
  for (const FieldPlan* plan : message.never_unset) {
    if (plan->column->Has(slot)) continue;
    if (!plan->default_value)
      return InvalidArgument("Missing required field: ", plan->column->path(), ".");
    RETURN_IF_ERROR(PutValue(*plan, *plan->default_value, slot));
  }
  return absl::OkStatus();
}

// The hot loop. Whatever is not marked noinline is inlined here, so a plain value costs no call.
[[gnu::flatten]] absl::Status PutFields(const MessagePlan& message, std::string_view bytes,
                                        int64_t slot) {
  wire::Reader reader(bytes);
  for (wire::Field field; reader.Next(field);) {
    const FieldPlan* const plan = message.Find(field.number);
    if (plan == nullptr) continue;
    if (plan->array != nullptr) {
      RETURN_IF_ERROR(PutElements(*plan, field, slot));
    } else if (field.type == plan->wire_type) {
      RETURN_IF_ERROR(PutValue(*plan, field, slot));
    } else {
      return Undecodable();
    }
  }
  if (reader.malformed()) return Undecodable();
  return message.never_unset.empty() ? absl::OkStatus() : FillUnset(message, slot);
}

// Messages, and the names of enums.
[[gnu::noinline]] absl::Status PutIndirect(const FieldPlan& plan, const wire::Field& value,
                                           int64_t slot) {
  Column& column = *plan.column;
  switch (plan.step) {
    case Step::kEnumName: {
      const auto number = static_cast<int32_t>(value.scalar);
      const auto name = plan.enum_names.find(number);
      if (name != plan.enum_names.end()) return column.PutText(slot, name->second);
      return column.Invalid(absl::StrCat("The enum has no value ", number));
    }
    case Step::kRecord:
      RETURN_IF_ERROR(column.OpenRecord(slot));
      RETURN_IF_ERROR(PutFields(*plan.message, value.bytes, slot));
      return column.CloseRecord(slot);
    case Step::kWrapper:
      return PutWrapped(*plan.wrapped, value.bytes, slot);
    default:
      return PutSeconds(plan, value.bytes, slot);
  }
}

absl::Status PutValue(const FieldPlan& plan, const wire::Field& value, int64_t slot) {
  Column& column = *plan.column;
  switch (plan.step) {
    case Step::kInt64:
      return column.PutInteger(slot, static_cast<int64_t>(value.scalar));
    case Step::kInt32:
      return column.PutInteger(slot, static_cast<int32_t>(value.scalar));
    case Step::kUint32:
      return column.PutInteger(slot, static_cast<uint32_t>(value.scalar));
    case Step::kUint64:
      return column.PutUnsigned(slot, value.scalar);
    case Step::kZigZag:
      return column.PutInteger(slot, WireFormatLite::ZigZagDecode64(value.scalar));
    case Step::kDouble:
      return column.PutDouble(slot, std::bit_cast<double>(value.scalar));
    case Step::kFloat:
      return column.PutDouble(slot, std::bit_cast<float>(static_cast<uint32_t>(value.scalar)));
    case Step::kText:
      return column.PutText(slot, value.bytes);
    case Step::kBytes:
      return column.PutBytes(slot, value.bytes);
    default:
      return PutIndirect(plan, value, slot);
  }
}

bool IsAny(Type type, std::initializer_list<Type> types) {
  return std::ranges::find(types, type) != types.end();
}

// The conversions of cloud.google.com/bigquery/docs/supported-data-types.
std::optional<Step> ScalarStep(const FieldDescriptor& field, Type type) {
  using enum Type;
  const auto step_if = [](bool fits, Step step) {
    return fits ? std::optional(step) : std::nullopt;
  };
  const bool decimal = IsAny(type, {kNumeric, kBigNumeric});
  const bool integral = decimal || IsAny(type, {kBool, kInt64, kDate, kTimestamp, kPicoTimestamp});
  const bool zigzag =
      field.type() == FieldDescriptor::TYPE_SINT32 || field.type() == FieldDescriptor::TYPE_SINT64;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return step_if(type == kBool, Step::kInt64);
    case FieldDescriptor::CPPTYPE_INT32:
      return step_if(integral, zigzag ? Step::kZigZag : Step::kInt32);
    case FieldDescriptor::CPPTYPE_UINT32:
      return step_if(integral, Step::kUint32);
    case FieldDescriptor::CPPTYPE_INT64:
      return step_if(integral || IsAny(type, {kTime, kDateTime}),
                     zigzag ? Step::kZigZag : Step::kInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return step_if(decimal || type == kBool, Step::kUint64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return step_if(decimal || type == kFloat64, Step::kDouble);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return step_if(decimal || type == kFloat64, Step::kFloat);
    case FieldDescriptor::CPPTYPE_ENUM:
      return type == kString ? Step::kEnumName : step_if(type == kInt64, Step::kInt32);
    case FieldDescriptor::CPPTYPE_STRING:
      if (field.type() == FieldDescriptor::TYPE_BYTES)
        return step_if(decimal || type == kBytes, Step::kBytes);
      return step_if(!IsAny(type, {kBool, kInt64, kFloat64, kRange, kStruct}), Step::kText);
    default:
      return std::nullopt;
  }
}

// Well-known types arrive renamed and nested in the row's message, so only their shape is left.
std::optional<Step> MessageStep(const Descriptor& message, const Field& column) {
  if (column.nested()) return Step::kRecord;
  const auto has = [&](int number, std::string_view name) {
    const FieldDescriptor* field = message.FindFieldByNumber(number);
    return field != nullptr && field->name() == name && !field->is_repeated();
  };
  if (message.field_count() == 1 && has(1, "value") && message.name().ends_with("Value") &&
      message.field(0)->message_type() == nullptr) {
    return Step::kWrapper;
  }
  if (message.field_count() != 2 || !has(1, "seconds")) return std::nullopt;
  if (IsAny(column.type, {Type::kTimestamp, Type::kPicoTimestamp})) {
    if (has(2, "nanos") && message.name().ends_with("Timestamp")) return Step::kTimestamp;
    if (has(2, "picoseconds")) return Step::kPicoTimestamp;
  }
  if (column.type == Type::kInterval && has(2, "nanos") && message.name().ends_with("Duration")) {
    return Step::kDuration;
  }
  return std::nullopt;
}

// A field's declared default, as it would be on the wire.
uint64_t DefaultScalar(const FieldDescriptor& field, Step step) {
  const auto integer = [&](int64_t value) {
    return step == Step::kZigZag ? WireFormatLite::ZigZagEncode64(value)
                                 : static_cast<uint64_t>(value);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return field.default_value_bool() ? 1 : 0;
    case FieldDescriptor::CPPTYPE_INT32:
      return integer(field.default_value_int32());
    case FieldDescriptor::CPPTYPE_INT64:
      return integer(field.default_value_int64());
    case FieldDescriptor::CPPTYPE_ENUM:
      return integer(field.default_value_enum()->number());
    case FieldDescriptor::CPPTYPE_UINT32:
      return field.default_value_uint32();
    case FieldDescriptor::CPPTYPE_UINT64:
      return field.default_value_uint64();
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return std::bit_cast<uint64_t>(field.default_value_double());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return std::bit_cast<uint32_t>(field.default_value_float());
    default:
      return 0;
  }
}

class FirstError final : public google::protobuf::DescriptorPool::ErrorCollector {
 public:
  void RecordError(std::string_view file, std::string_view element,
                   const google::protobuf::Message*, ErrorLocation,
                   std::string_view message) override {
    status.Update(InvalidArgument("Invalid proto schema: ", file, ": ", element, ": ", message));
  }

  absl::Status status;
};

class ProtoDecoder final : public AppendDecoder {
 public:
  explicit ProtoDecoder(std::shared_ptr<const TableDefinition> table)
      : AppendDecoder(std::move(table)) {}

  absl::Status Compile(const Descriptor& row) { return PlanMessage(row, root(), row_); }

 private:
  absl::Status AddRows(std::string_view rows) override {
    wire::Reader reader(rows);
    for (wire::Field row; reader.Next(row);) {
      if (!row.IsBytes(api::ProtoRows::kSerializedRowsFieldNumber)) continue;
      if (!AddRow([&](int64_t slot) { return PutFields(row_, row.bytes, slot); })) break;
    }
    return reader.malformed() ? InvalidArgument("The rows are not a valid ProtoRows.")
                              : absl::OkStatus();
  }

  absl::Status PlanMessage(const Descriptor& message, Column& record, MessagePlan& plan) {
    plan.fields.reserve(message.field_count());
    plan.by_low_number.resize(2 * message.field_count() + 64);
    for (int i = 0; i < message.field_count(); ++i) {
      const FieldDescriptor& field = *message.field(i);
      const std::string& renamed = field.options().GetExtension(api::column_name);
      ASSIGN_OR_RETURN(Column* const column,
                       Bind(record, renamed.empty() ? field.name() : renamed, field.is_required()));
      if (column == nullptr) continue;
      if (field.is_repeated() != column->is_array()) return Mismatch(field, *column);

      FieldPlan& added = plan.fields.emplace_back();
      if (column->is_array()) added.array = column;
      RETURN_IF_ERROR(PlanField(field, column->is_array() ? column->element() : *column, added));
      const auto number = static_cast<uint32_t>(field.number());
      (number < plan.by_low_number.size() ? plan.by_low_number[number]
                                          : plan.by_high_number[number]) = &added;
      if (field.has_default_value()) {
        if (added.wire_type == wire::Type::kBytes)
          added.default_bytes = field.default_value_string();
        added.default_value = {.scalar = DefaultScalar(field, added.step),
                               .bytes = added.default_bytes};
      }
      // Clients mark the field of a REQUIRED column as required. The column has the last word,
      // since its default, or a DELETE, can do without a value.
      const bool required = field.is_required() && column->field().mode != Mode::kRequired;
      if (field.has_default_value() || required) plan.never_unset.push_back(&added);
    }
    return CheckBound(record);
  }

  absl::Status PlanField(const FieldDescriptor& field, Column& column, FieldPlan& plan) {
    const std::optional<Step> step = field.type() == FieldDescriptor::TYPE_MESSAGE
                                         ? MessageStep(*field.message_type(), column.field())
                                         : ScalarStep(field, column.field().type);
    if (!step) return Mismatch(field, column);
    plan.column = &column;
    plan.step = *step;
    plan.wire_type = static_cast<wire::Type>(WireFormat::WireTypeForFieldType(field.type()));
    if (step == Step::kRecord) {
      plan.message = std::make_unique<MessagePlan>();
      return PlanMessage(*field.message_type(), column, *plan.message);
    }
    if (step == Step::kWrapper) {
      plan.wrapped = std::make_unique<FieldPlan>();
      return PlanField(*field.message_type()->field(0), column, *plan.wrapped);
    }
    for (int i = 0; step == Step::kEnumName && i < field.enum_type()->value_count(); ++i) {
      const auto& value = *field.enum_type()->value(i);
      plan.enum_names.try_emplace(value.number(), value.name());
    }
    return absl::OkStatus();
  }

  static absl::Status Mismatch(const FieldDescriptor& field, const Column& column) {
    return InvalidArgument("The proto field mismatched with BigQuery field at ", field.full_name(),
                           ", the proto field type ", field.is_repeated() ? "repeated " : "",
                           field.type_name(), ", BigQuery field type ",
                           column.field().repeated() ? "REPEATED " : "",
                           TypeName(column.field().type));
  }

  MessagePlan row_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AppendDecoder>> AppendDecoder::ForProto(
    std::shared_ptr<const TableDefinition> table, std::string_view writer_schema) {
  api::ProtoSchema schema;
  if (!schema.ParseFromString(writer_schema) || !schema.has_proto_descriptor()) {
    return InvalidArgument("Invalid proto schema: writer_schema has no valid proto_descriptor.");
  }
  google::protobuf::FileDescriptorProto file;
  file.set_name("BqMessage.proto");
  *file.add_message_type() = std::move(*schema.mutable_proto_descriptor());
  google::protobuf::DescriptorPool pool;
  FirstError error;
  const google::protobuf::FileDescriptor* const built =
      pool.BuildFileCollectingErrors(file, &error);
  RETURN_IF_ERROR(error.status);

  auto decoder = std::make_unique<ProtoDecoder>(std::move(table));
  RETURN_IF_ERROR(decoder->Compile(*built->message_type(0)));
  return decoder;
}

}  // namespace sluice::bigquery
