#include "server/control/config/values.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/util/time_util.h>
#include <utf8_validity.h>

#include "server/common/fault.h"
#include "server/common/proto_time.h"

namespace sluice::config {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

Json ReadFields(const Descriptor& type, const Members& members, const Files& files);

Json ReadEnum(const google::protobuf::EnumDescriptor& type, const Field& value) {
  std::string name = absl::AsciiStrToUpper(value.Text());
  if (type.FindValueByName(name) != nullptr) return name;
  std::vector<std::string_view> names;
  for (int index = 1; index < type.value_count(); ++index)
    names.push_back(type.value(index)->name());
  value.Fail(Quote(value.Text()), " is not one of ", absl::StrJoin(names, ", "), ".");
}

Json ReadDuration(const Field& value) {
  absl::Duration duration;
  if (!absl::ParseDuration(value.Text(), &duration) ||
      absl::AbsDuration(duration) > absl::Hours(24 * 365 * 10'000))
    value.Fail(Quote(value.Text()), " is not a duration such as 600s, 10m or 168h.");
  return google::protobuf::util::TimeUtil::ToString(ToProto(duration));
}

Json ReadSingle(const FieldDescriptor& field, const Field& value, const Files& files) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (field.message_type()->full_name() == "google.protobuf.Duration")
        return ReadDuration(value);
      if (field.message_type()->full_name() == "google.protobuf.Timestamp") return value.Text();
      return ReadFields(*field.message_type(), Members(value), files);
    case FieldDescriptor::CPPTYPE_ENUM:
      return ReadEnum(*field.enum_type(), value);
    case FieldDescriptor::CPPTYPE_BOOL:
      if (bool flag = false; absl::SimpleAtob(value.Text(), &flag)) return flag;
      value.Fail(Quote(value.Text()), " is not true or false.");
    case FieldDescriptor::CPPTYPE_INT32:
      if (double number = 0; absl::SimpleAtod(value.Text(), &number) &&
                             std::trunc(number) == number && std::abs(number) <= INT32_MAX)
        return static_cast<int32_t>(number);
      value.Fail(Quote(value.Text()), " is not a 32-bit integer.");
    default:
      return value.Text();
  }
}

// Labels and attributes, in which a key alone has an empty value.
Json ReadTextMap(const Field& map) {
  std::ignore = map.Members();
  Json read = Json::object();
  for (const Field& entry : map.Children())
    read[entry.key()] = entry.node().kind == Node::Kind::kNull ? "" : entry.Text();
  return read;
}

Json ReadValue(const FieldDescriptor& field, const Field& value, const Files& files) {
  if (field.is_map()) return ReadTextMap(value);
  if (!field.is_repeated()) return ReadSingle(field, value, files);
  Json list = Json::array();
  for (const Field& item : value.Items()) list.push_back(ReadSingle(field, item, files));
  return list;
}

Json ReadFields(const Descriptor& type, const Members& members, const Files& files) {
  Json read = Json::object();
  std::set<const FieldDescriptor*> seen;
  for (const Field& member : members.rest()) {
    const std::string name = CamelCase(member.key());
    const bool in_file = name == "definitionFile" || name == "codeFile";
    const FieldDescriptor* field =
        type.FindFieldByCamelcaseName(in_file ? absl::StripSuffix(name, "File") : name);
    if (field == nullptr) {
      std::vector<std::string> known;
      known.reserve(type.field_count());
      for (int index = 0; index < type.field_count(); ++index)
        known.emplace_back(type.field(index)->json_name());
      members.RefuseUnknown(member, std::move(known));
    }
    if (!seen.insert(field).second) member.Fail(field->json_name(), " is given twice.");
    Json value = in_file ? Json(files.Text(member)) : ReadValue(*field, member, files);
    // An empty message, such as an expirationPolicy, has a meaning.
    const bool is_default = field->is_repeated() ? value.empty()
                            : value.is_string()  ? value.get<std::string>().empty()
                                                 : value == false || value == 0;
    if (!is_default) read[field->json_name()] = std::move(value);
  }
  return read;
}

std::string ReadBase64(const Field& data) {
  constexpr std::string_view kAdvice =
      "As in the API, data is base64. Use text for plain text, or json for a JSON value.";
  if (!data.is_scalar()) data.Fail(kAdvice);
  const std::string text = absl::StrReplaceAll(data.Text(), {{"\n", ""}});
  std::string bytes;
  if (text.size() % 4 != 0 || text.find(' ') != std::string::npos ||
      !(absl::Base64Unescape(text, &bytes) || absl::WebSafeBase64Unescape(text, &bytes)))
    data.Fail(kAdvice);
  // A word such as "ping" is base64 by accident.
  const auto wordlike = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-' || c == '_';
  };
  if (!text.empty() && std::all_of(text.begin() + 1, text.end(), wordlike) &&
      !utf8_range::IsStructurallyValid(bytes))
    data.Fail(kAdvice);
  return bytes;
}

bool HoldsText(std::string_view key) {
  return key.ends_with("Id") || key == "name" || key == "description" || key == "friendlyName" ||
         key == "defaultValueExpression" || key == "field" || key == "nullMarker" || key.empty();
}

// The SQL spellings of types, which goccy's emulator takes and BigQuery's API does not.
void RespellTypes(Json& columns) {
  static const std::map<std::string, std::string> kApiNames = {
      {"INT", "INTEGER"},     {"SMALLINT", "INTEGER"},     {"BIGINT", "INTEGER"},
      {"TINYINT", "INTEGER"}, {"BYTEINT", "INTEGER"},      {"DOUBLE", "FLOAT"},
      {"DECIMAL", "NUMERIC"}, {"BIGDECIMAL", "BIGNUMERIC"}};
  for (Json& column : columns) {
    if (column.contains("fields")) RespellTypes(column["fields"]);
    if (!column.contains("type") || !column["type"].is_string()) continue;
    const auto found = kApiNames.find(absl::AsciiStrToUpper(column["type"].get<std::string>()));
    if (found != kApiNames.end()) column["type"] = found->second;
  }
}

}  // namespace

std::optional<std::string> Files::Bytes(const Field& name) const {
  const std::string path = absl::StrReplaceAll(name.Text(), {{"\\", "/"}});
  auto content = read_(source_, path);
  if (!content.ok()) name.Fail(content.status().message());
  if (!*content) missing_.insert(path);
  return *std::move(content);
}

std::string Files::Text(const Field& name) const {
  return DecodeText(name.Text(), Bytes(name).value_or(""));
}

std::vector<Field> Files::Records(const Field& list) const {
  return NamesFile(list) ? ParseRecords(list.Text(), Text(list)) : list.Items();
}

bool NamesFile(const Field& list) {
  return list.is_scalar() || CamelCase(list.key()).ends_with("File");
}

std::optional<Field> Members::Take(std::initializer_list<std::string_view> names) {
  asked_.insert(asked_.end(), names.begin(), names.end());
  std::optional<Field> taken;
  std::erase_if(rest_, [&](const Field& member) {
    if (std::ranges::find(names, CamelCase(member.key())) == names.end()) return false;
    if (taken) member.Fail("Give either this or ", taken->key(), ", not both.");
    taken = member;
    return true;
  });
  return taken;
}

std::vector<Field> Members::TakeItems(std::string_view name) {
  const std::optional<Field> list = Take({name});
  return list ? list->Items() : std::vector<Field>();
}

void Members::RefuseUnknown(const Field& member, std::vector<std::string> known) const {
  known.insert(known.end(), asked_.begin(), asked_.end());
  member.Fail("Unknown field. The fields here are ",
              absl::StrJoin(std::set(known.begin(), known.end()), ", "), ".");
}

Json ReadProto(std::string_view type, const Members& members, const Files& files) {
  return ReadFields(*google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
                        absl::StrCat("google.pubsub.v1.", type)),
                    members, files);
}

Json ReadMessage(const Field& message, const Files& files) {
  if (message.is_scalar()) return {{"data", absl::Base64Escape(message.Text())}};
  Members members(message);
  const std::optional<Field> data = members.Take({"data", "text", "json", "dataFile"});
  Json read = ReadProto("PubsubMessage", members, files);
  if (data) {
    read["data"] = absl::Base64Escape(data->key() == "data"   ? ReadBase64(*data)
                                      : data->key() == "text" ? data->Text()
                                      : data->key() == "json" ? ToJsonText(data->node())
                                                              : files.Bytes(*data).value_or(""));
  }
  return read;
}

Json ReadSetting(const Field& setting) {
  if (setting.key() == "labels" || setting.key() == "resourceTags") return ReadTextMap(setting);
  if (setting.is_list()) {
    Json list = Json::array();
    for (const Field& item : setting.Items()) list.push_back(ReadSetting(item));
    return list;
  }
  if (setting.is_map()) {
    Json object = Json::object();
    for (const Field& member : setting.Members())
      object[CamelCase(member.key())] = ReadSetting(member);
    return object;
  }
  const std::string word = absl::AsciiStrToLower(setting.Text());
  const bool is_flag = !setting.node().quoted && !HoldsText(CamelCase(setting.key())) &&
                       (word == "true" || word == "false");
  return is_flag ? Json(word == "true") : Json(setting.Text());
}

Json ReadSchema(const Field& schema) {
  Json read = ReadSetting(schema);
  if (!schema.is_map()) read = Json{{"fields", std::move(read)}};
  if (read.contains("fields") && read["fields"].is_array()) RespellTypes(read["fields"]);
  return read;
}

}  // namespace sluice::config
