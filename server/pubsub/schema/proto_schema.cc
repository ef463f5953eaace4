#include "server/pubsub/schema/proto_schema.h"

#include <algorithm>
#include <map>
#include <span>

#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/json/json.h>
#include <utf8_validity.h>

#include "server/common/fault.h"
#include "server/common/status.h"
#include "server/common/wire.h"

namespace sluice::pubsub {
namespace {

namespace pb = google::protobuf;
using pb::Descriptor;
using pb::FieldDescriptor;

constexpr int kMaxDepth = 100;  // That of protobuf's own parsers.
constexpr int64_t kMaxFieldSlots = 50'000'000;
constexpr int kMaxRanges = 5000;

absl::Status Refusal(std::string_view message) { return InvalidArgument(Shorten(message)); }

class FirstError : public pb::io::ErrorCollector, public pb::DescriptorPool::ErrorCollector {
 public:
  void RecordError(int line, pb::io::ColumnNumber column, std::string_view message) override {
    status.Update(Refusal(absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message)));
  }
  void RecordError(std::string_view /*file*/, std::string_view element, const pb::Message* /*part*/,
                   ErrorLocation /*location*/, std::string_view message) override {
    status.Update(Refusal(absl::StrCat(element, ": ", message)));
  }

  absl::Status status;
};

// Protobuf's parser limits the nesting of messages, but overflows its stack on nested groups.
absl::Status CheckNesting(std::string_view source) {
  FirstError ignored;
  pb::io::ArrayInputStream input(source.data(), static_cast<int>(source.size()));
  pb::io::Tokenizer tokenizer(&input, &ignored);
  for (int depth = 0; tokenizer.Next();) {
    if (tokenizer.current().text == "}" && depth > 0) --depth;
    if (tokenizer.current().text == "{" && ++depth > kMaxDepth) {
      return InvalidArgument("braces nest more than ", kMaxDepth, " deep");
    }
  }
  return absl::OkStatus();
}

// Protobuf compares every reserved or extension range with every other.
template <typename Scope, typename Messages>
int CountRanges(const Scope& scope, const Messages& messages) {
  int count = 0;
  for (const pb::EnumDescriptorProto& type : scope.enum_type()) count += type.reserved_range_size();
  for (const pb::DescriptorProto& type : messages) {
    count += type.reserved_range_size() + type.extension_range_size() +
             CountRanges(type, type.nested_type());
  }
  return count;
}

constexpr auto kStartGroup = static_cast<wire::Type>(3);
constexpr auto kEndGroup = static_cast<wire::Type>(4);

wire::Type WireTypeOf(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_DOUBLE:
    case FieldDescriptor::TYPE_FIXED64:
    case FieldDescriptor::TYPE_SFIXED64:
      return wire::Type::kFixed64;
    case FieldDescriptor::TYPE_FLOAT:
    case FieldDescriptor::TYPE_FIXED32:
    case FieldDescriptor::TYPE_SFIXED32:
      return wire::Type::kFixed32;
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_BYTES:
    case FieldDescriptor::TYPE_MESSAGE:
      return wire::Type::kBytes;
    case FieldDescriptor::TYPE_GROUP:
      return kStartGroup;
    default:
      return wire::Type::kVarint;
  }
}

class BinaryChecker {
 public:
  explicit BinaryChecker(const ProtoSchema::RequiredFields& required_by_type)
      : required_by_type_(required_by_type) {}

  absl::Status Check(const Descriptor& type, std::string_view data) {
    wire::Reader input(data);
    return Message(type, input, 0, 0) ? absl::OkStatus() : fault_.status();
  }

 private:
  // Reads to the end of the input or, if `group` is a field's number, to the end of that group.
  bool Message(const Descriptor& type, wire::Reader& input, uint64_t group, int depth) {
    if (depth > kMaxDepth) return fault_.Set("messages nest more than ", kMaxDepth, " deep");
    absl::InlinedVector<const FieldDescriptor*, 16> required;
    while (group != 0 || !input.done()) {
      uint64_t tag = 0;
      if (!input.Varint(tag) || tag > UINT32_MAX) return Malformed();
      const auto wire_type = static_cast<wire::Type>(tag & 7);
      if (wire_type == kEndGroup && group != 0 && tag >> 3 == group) break;
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      if (field == nullptr) return fault_.Set(type.name(), " has no field number ", tag >> 3);
      if (!Field(*field, wire_type, input, depth)) return fault_.InField(field->name());
      if (field->is_required()) required.push_back(field);
    }
    return HasRequired(type, required);
  }

  bool HasRequired(const Descriptor& type, std::span<const FieldDescriptor*> present) {
    std::ranges::sort(present);
    for (const FieldDescriptor* field : required_by_type_.at(&type)) {
      if (!std::ranges::binary_search(present, field)) {
        return fault_.Set("the required field ", field->name(), " is missing");
      }
    }
    return true;
  }

  bool Field(const FieldDescriptor& field, wire::Type wire_type, wire::Reader& input, int depth) {
    const wire::Type expected = WireTypeOf(field);
    if (wire_type == expected) return Value(field, expected, input, depth);
    if (wire_type != wire::Type::kBytes || !field.is_packable()) {
      return fault_.Set("wire type ", wire_type, " does not fit ", field.type_name());
    }
    wire::Field packed = {.type = wire::Type::kBytes};
    if (!input.Value(packed)) return Malformed();
    for (wire::Reader items(packed.bytes); !items.done();) {
      if (!Value(field, expected, items, depth)) return false;
    }
    return true;
  }

  bool Value(const FieldDescriptor& field, wire::Type wire_type, wire::Reader& input, int depth) {
    if (wire_type == kStartGroup)
      return Message(*field.message_type(), input, field.number(), depth + 1);
    wire::Field value = {.type = wire_type};
    if (!input.Value(value)) return Malformed();
    switch (field.type()) {
      case FieldDescriptor::TYPE_MESSAGE: {
        wire::Reader nested(value.bytes);
        return Message(*field.message_type(), nested, 0, depth + 1);
      }
      case FieldDescriptor::TYPE_STRING:
        return utf8_range::IsStructurallyValid(value.bytes) || !field.requires_utf8_validation() ||
               fault_.Set("the string is not UTF-8");
      case FieldDescriptor::TYPE_ENUM: {
        const auto number = static_cast<int32_t>(value.scalar);
        const pb::EnumDescriptor& values = *field.enum_type();
        return values.FindValueByNumber(number) != nullptr || !values.is_closed() ||
               fault_.Set(number, " is not a value of ", values.name());
      }
      default:
        return true;
    }
  }

  bool Malformed() { return fault_.Set("the data is cut short or is not protobuf"); }

  const ProtoSchema::RequiredFields& required_by_type_;
  Fault fault_;
};

std::map<std::string_view, int> ValuesOf(const pb::EnumDescriptor& type) {
  std::map<std::string_view, int> numbers_by_name;
  for (int i = 0; i < type.value_count(); ++i)
    numbers_by_name[type.value(i)->name()] = type.value(i)->number();
  return numbers_by_name;
}

// What a revision may not change, as the source would declare it.
std::string Declaration(const FieldDescriptor& field) {
  const pb::OneofDescriptor* oneof = field.real_containing_oneof();
  return absl::StrCat(
      field.is_repeated() ? "repeated " : "", field.is_required() ? "required " : "",
      field.is_map() ? "map" : field.type_name(), " ", field.name(), " = ", field.number(),
      oneof == nullptr ? "" : absl::StrCat(" in oneof ", oneof->name()));
}

class CompatibilityChecker {
 public:
  absl::Status Check(const Descriptor& newer, const Descriptor& older) {
    return Message(newer, older, 0) ? absl::OkStatus() : fault_.status();
  }

 private:
  bool Message(const Descriptor& newer, const Descriptor& older, int depth) {
    if (!seen_.emplace(&newer, &older).second) return true;
    if (depth > kMaxDepth) return fault_.Set("messages nest more than ", kMaxDepth, " deep");
    for (int i = 0; i < newer.field_count(); ++i) {
      const FieldDescriptor& field = *newer.field(i);
      const FieldDescriptor* before = older.FindFieldByNumber(field.number());
      if (before == nullptr) before = older.FindFieldByName(field.name());
      const bool fits = before != nullptr
                            ? Field(field, *before, depth)
                            : !field.is_required() || fault_.Set("a required field was added");
      if (!fits) return fault_.InField(field.name());
    }
    for (int i = 0; i < older.field_count(); ++i) {
      const FieldDescriptor& field = *older.field(i);
      if (field.is_required() && newer.FindFieldByNumber(field.number()) == nullptr) {
        return fault_.Set("the required field ", field.name(), " was removed");
      }
    }
    return true;
  }

  bool Field(const FieldDescriptor& newer, const FieldDescriptor& older, int depth) {
    if (Declaration(newer) != Declaration(older)) {
      return fault_.Set(Quote(Declaration(older)), " became ", Quote(Declaration(newer)));
    }
    if (newer.enum_type() != nullptr &&
        ValuesOf(*newer.enum_type()) != ValuesOf(*older.enum_type())) {
      return fault_.Set("the values of ", newer.enum_type()->name(), " changed");
    }
    return newer.message_type() == nullptr ||
           Message(*newer.message_type(), *older.message_type(), depth + 1);
  }

  absl::flat_hash_set<std::pair<const Descriptor*, const Descriptor*>> seen_;
  Fault fault_;
};

void ListRequired(const Descriptor& type, ProtoSchema::RequiredFields& required_by_type) {
  std::vector<const FieldDescriptor*>& required = required_by_type[&type];
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->is_required()) required.push_back(type.field(i));
  }
  for (int i = 0; i < type.nested_type_count(); ++i)
    ListRequired(*type.nested_type(i), required_by_type);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ProtoSchema>> ProtoSchema::Parse(std::string_view source) {
  RETURN_IF_ERROR(CheckNesting(source));
  FirstError error;
  pb::io::ArrayInputStream input(source.data(), static_cast<int>(source.size()));
  pb::io::Tokenizer tokenizer(&input, &error);
  pb::compiler::Parser parser;
  parser.RecordErrorsTo(&error);
  pb::FileDescriptorProto file;
  file.set_name("schema.proto");
  parser.Parse(&tokenizer, &file);
  RETURN_IF_ERROR(error.status);
  if (file.has_edition()) return InvalidArgument("the syntax must be proto2 or proto3");
  if (file.dependency_size() > 0) {
    return InvalidArgument("imports are not supported, but it imports ", Quote(file.dependency(0)));
  }
  if (file.message_type_size() != 1) {
    return InvalidArgument("it must define exactly one top-level message, but defines ",
                           file.message_type_size());
  }
  if (CountRanges(file, file.message_type()) > kMaxRanges)
    return InvalidArgument("it has more than ", kMaxRanges, " reserved or extension ranges");
  auto schema = std::make_unique<ProtoSchema>();
  const pb::FileDescriptor* built = schema->pool_.BuildFileCollectingErrors(file, &error);
  if (built == nullptr) return error.status;
  schema->prototype_ = schema->factory_.GetPrototype(built->message_type(0));
  ListRequired(schema->descriptor(), schema->required_by_type_);
  for (const auto& [type, required] : schema->required_by_type_) {
    schema->most_fields_ = std::max<int64_t>(schema->most_fields_, type->field_count());
  }
  return schema;
}

absl::Status ProtoSchema::CheckBinary(std::string_view data) const {
  return BinaryChecker(required_by_type_).Check(descriptor(), data);
}

absl::Status ProtoSchema::ParseJson(std::string_view json, pb::Message& message) const {
  // Even "{}" takes memory for every field of its type.
  if (std::ssize(json) * most_fields_ > kMaxFieldSlots &&
      std::ranges::count(json, '{') * most_fields_ > kMaxFieldSlots) {
    return InvalidArgument("the JSON holds too many objects for so wide a schema");
  }
  if (const absl::Status status = pb::json::JsonStringToMessage(json, &message); !status.ok()) {
    return Refusal(status.message());
  }
  if (message.IsInitialized()) return absl::OkStatus();
  return Refusal("required fields are missing: " + message.InitializationErrorString());
}

absl::Status ProtoSchema::CheckCompatible(const ProtoSchema& older) const {
  return CompatibilityChecker().Check(descriptor(), older.descriptor());
}

}  // namespace sluice::pubsub
