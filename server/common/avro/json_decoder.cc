#include "server/common/avro/json_decoder.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include "server/common/avro/datum.h"
#include "server/common/status.h"

namespace sluice::avro {
namespace {

using Json = simdjson::dom::element;
using simdjson::dom::element_type;

// A parser keeps buffers many times the size of the largest text that it has read.
constexpr size_t kMaxBytesForSharedParser = size_t{64} << 10;

std::string_view KindOf(Json json) {
  if (json.is_null()) return "null";
  if (json.is_bool()) return "a boolean";
  if (json.is_string()) return "a string";
  if (json.is_array()) return "an array";
  if (json.is_object()) return "an object";
  return json.type() == element_type::DOUBLE ? "a floating-point number" : "an integer";
}

class JsonDecoder {
 public:
  enum class Form { kDatum, kDefault };

  JsonDecoder(Form form, Visitor* visitor) : form_(form), visitor_(visitor) {}

  absl::Status Decode(const Node& type, Json json) {
    return Value(type, json, 0) ? absl::OkStatus() : fault_.status();
  }

 private:
  bool Value(const Node& node, Json json, int depth) {
    if (depth > kMaxDepth) return fault_.Set("values nest more than ", kMaxDepth, " deep");
    switch (node.type) {
      case Type::kNull:
        if (!json.is_null()) return Mismatch(node, json);
        if (visitor_ != nullptr) visitor_->OnNull();
        return true;
      case Type::kBoolean:
        if (!json.is_bool()) return Mismatch(node, json);
        if (visitor_ != nullptr) visitor_->OnInteger(node, json.get_bool().value_unsafe() ? 1 : 0);
        return true;
      case Type::kInt:
      case Type::kLong:
        return Integer(node, json);
      case Type::kFloat:
      case Type::kDouble:
        return Real(node, json);
      case Type::kBytes:
      case Type::kString:
      case Type::kFixed:
      case Type::kEnum:
        return json.is_string() ? Text(node, json.get_string().value_unsafe())
                                : Mismatch(node, json);
      case Type::kUnion:
        return Branch(node, json, depth);
      case Type::kRecord:
      case Type::kArray:
      case Type::kMap:
        break;
    }
    if (!(node.type == Type::kArray ? json.is_array() : json.is_object()))
      return Mismatch(node, json);
    if (visitor_ != nullptr) visitor_->OnBegin(node);
    const bool read =
        node.type == Type::kArray ? Items(node, json.get_array().value_unsafe(), depth)
        : node.type == Type::kMap ? Entries(node, json.get_object().value_unsafe(), depth)
                                  : Fields(node, json.get_object().value_unsafe(), depth);
    if (read && visitor_ != nullptr) visitor_->OnEnd(node);
    return read;
  }

  bool Integer(const Node& node, Json json) {
    int64_t value = 0;
    const bool fits = json.get(value) == simdjson::SUCCESS;
    if (!fits && KindOf(json) != "an integer") return Mismatch(node, json);
    if (!fits || (node.type == Type::kInt && !std::in_range<int32_t>(value))) {
      return fault_.Set("the integer is out of range for ", node.name);
    }
    if (visitor_ != nullptr) visitor_->OnInteger(node, value);
    return true;
  }

  bool Real(const Node& node, Json json) {
    double value = 0;
    if (json.get(value) != simdjson::SUCCESS) {
      // What is left is an integer beyond 64 bits, or one of the words that JSON has no number for.
      std::string_view text;
      const bool is_word = json.get(text) == simdjson::SUCCESS &&
                           (text == "NaN" || text == "Infinity" || text == "-Infinity");
      if (!is_word && json.get_bigint().get(text) != simdjson::SUCCESS) return Mismatch(node, json);
      if (!absl::SimpleAtod(text, &value)) return Mismatch(node, json);
    }
    if (visitor_ != nullptr) visitor_->OnReal(node, value);
    return true;
  }

  bool Text(const Node& node, std::string_view text) {
    if (node.type == Type::kEnum) {
      const std::optional<size_t> symbol = node.Find(text);
      if (!symbol) return fault_.Set(Quote(text), " is not a symbol of ", node.name);
      if (visitor_ != nullptr) visitor_->OnInteger(node, static_cast<int64_t>(*symbol));
      return true;
    }
    if (node.type != Type::kString) {
      if (!ToLatin1(text)) return fault_.Set("a character above U+00FF is not a byte");
      text = bytes_;
    }
    if (node.type == Type::kFixed && text.size() != node.size) {
      return fault_.Set("expected ", node.size, " bytes, but found ", text.size());
    }
    if (visitor_ != nullptr) visitor_->OnBytes(node, text);
    return true;
  }

  // `text` is valid UTF-8.
  bool ToLatin1(std::string_view text) {
    bytes_.clear();
    for (size_t at = 0; at < text.size(); ++at) {
      const auto lead = static_cast<uint8_t>(text[at]);
      if (lead > 0xC3) return false;
      bytes_ += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++at] & 0x3F));
    }
    return true;
  }

  bool Branch(const Node& node, Json json, int depth) {
    if (form_ == Form::kDefault && !node.members.empty())
      return Value(*node.members[0].type, json, depth);
    std::optional<size_t> branch;
    Json value = json;
    if (simdjson::dom::object wrapper; json.is_null()) {
      branch = node.Find("null");
    } else if (json.get(wrapper) == simdjson::SUCCESS && wrapper.size() == 1) {
      branch = node.Find(wrapper.begin().key());
      value = wrapper.begin().value();
    }
    if (branch) return Value(*node.members[*branch].type, value, depth);

    const std::string forms =
        absl::StrJoin(node.members, " or ", [](std::string* out, const Member& member) {
          absl::StrAppend(
              out, member.name == "null" ? "null" : absl::StrCat("{\"", member.name, "\": ...}"));
        });
    return fault_.Set("expected the union as ", forms, ", but found ",
                      json.is_object() ? "another object" : KindOf(json));
  }

  bool Fields(const Node& node, simdjson::dom::object object, int depth) {
    absl::InlinedVector<std::optional<Json>, 16> values(node.members.size());
    size_t next = 0;  // Keys mostly come in schema order, which saves hashing them.
    for (const auto [key, value] : object) {
      const std::optional<size_t> index =
          next < values.size() && node.members[next].name == key ? next : node.Find(key);
      if (!index) continue;
      values[*index] = value;
      next = *index + 1;
    }
    for (size_t index = 0; index < values.size(); ++index) {
      const Member& field = node.members[index];
      if (!values[index]) {
        if (form_ == Form::kDefault && field.has_default) continue;
        return fault_.Set("Field was not found in JSON object: ", field.name);
      }
      if (visitor_ != nullptr) visitor_->OnMember(node, field.name);
      if (!Value(*field.type, *values[index], depth + 1)) return fault_.InField(field.name);
    }
    return true;
  }

  bool Items(const Node& node, simdjson::dom::array array, int depth) {
    size_t index = 0;
    for (const Json item : array) {
      if (visitor_ != nullptr) visitor_->OnMember(node, {});
      if (!Value(*node.element, item, depth + 1)) return fault_.InItem(index);
      ++index;
    }
    return true;
  }

  bool Entries(const Node& node, simdjson::dom::object object, int depth) {
    for (const auto [key, value] : object) {
      if (visitor_ != nullptr) visitor_->OnMember(node, key);
      if (!Value(*node.element, value, depth + 1)) return fault_.InEntry(key);
    }
    return true;
  }

  bool Mismatch(const Node& node, Json json) {
    return fault_.Set("expected ", node.name, ", but found ", KindOf(json));
  }

  const Form form_;
  Visitor* const visitor_;
  Fault fault_;
  std::string bytes_;
};

}  // namespace

absl::StatusOr<Json> ParseJson(simdjson::dom::parser& parser, std::string_view text) {
  parser.number_as_string(true);
  Json json;
  if (text.empty()) text = "";  // The parser copies from the pointer, which must not be null.
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(json);
  if (error == simdjson::SUCCESS) return json;
  if (error == simdjson::DEPTH_ERROR)
    return InvalidArgument("it is nested more than ", kMaxDepth, " levels deep");
  return InvalidArgument("not valid JSON (", simdjson::error_message(error), ")");
}

absl::Status CheckDefault(const Node& type, Json value) {
  return JsonDecoder(JsonDecoder::Form::kDefault, nullptr).Decode(type, value);
}

absl::Status DecodeJson(const Node& type, std::string_view datum, Visitor* visitor) {
  thread_local simdjson::dom::parser shared_parser;
  simdjson::dom::parser own_parser;
  ASSIGN_OR_RETURN(
      const Json json,
      ParseJson(datum.size() > kMaxBytesForSharedParser ? own_parser : shared_parser, datum));
  return JsonDecoder(JsonDecoder::Form::kDatum, visitor).Decode(type, json);
}

}  // namespace sluice::avro
