#include "server/sql/type.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/strings/match.h>

#include "server/sql/error.h"
#include "server/sql/limits.h"

namespace sluice::sql {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC", "BOOL", "STRING", "BYTES", "DATE", "TIME",
     "DATETIME", "TIMESTAMP", "INTERVAL", "JSON", "GEOGRAPHY", "RANGE", "ARRAY", "STRUCT"});

constexpr auto kAliases = std::to_array<std::pair<std::string_view, Kind>>({
    {"INT", Kind::kInt64},
    {"SMALLINT", Kind::kInt64},
    {"INTEGER", Kind::kInt64},
    {"BIGINT", Kind::kInt64},
    {"TINYINT", Kind::kInt64},
    {"BYTEINT", Kind::kInt64},
    {"DECIMAL", Kind::kNumeric},
    {"BIGDECIMAL", Kind::kBigNumeric},
    {"BOOLEAN", Kind::kBool},
});

void CountFields(const std::vector<Member>& members, size_t& count) {
  count += members.size();
  if (count > limits::kFields) Fail("A type has more than ", limits::kFields, " fields");
  for (const Member& member : members) {
    if (member.type.is(Kind::kStruct) || member.type.is(Kind::kArray))
      CountFields(member.type.members(), count);
  }
}

}  // namespace

Type::Type(Kind kind, std::vector<Member> members) : kind_(kind) {
  for (const Member& member : members) {
    if (member.type.collated_) throw Refusal("collation inside an ARRAY or a STRUCT");
    depth_ = std::max(depth_, member.type.depth_ + 1);
  }
  if (depth_ > limits::kTypeNesting)
    Fail("A type is nested too deeply; the limit is ", limits::kTypeNesting);
  size_t fields = 0;
  CountFields(members, fields);
  members_ = std::make_shared<const std::vector<Member>>(std::move(members));
}

Type Type::Array(Type element) {
  if (element.is(Kind::kArray)) Fail("Cannot construct array with element type ", element.Name());
  return {Kind::kArray, {{"", std::move(element)}}};
}

Type Type::Range(Type element) {
  if (!element.is(Kind::kDate) && !element.is(Kind::kDateTime) && !element.is(Kind::kTimestamp)) {
    Fail("Unsupported type: RANGE<", element.Name(), ">");
  }
  return {Kind::kRange, {{"", std::move(element)}}};
}

Type Type::Struct(std::vector<Member> members) { return {Kind::kStruct, std::move(members)}; }

Type Type::Collated() {
  Type type(Kind::kString);
  type.collated_ = true;
  return type;
}

const Type& Type::element() const { return members_->front().type; }

bool Type::Contains(Kind kind) const {
  if (kind_ == kind) return true;
  return members_ && std::ranges::any_of(*members_, [&](const Member& member) {
           return member.type.Contains(kind);
         });
}

bool Type::groupable() const { return !Contains(Kind::kJson) && !Contains(Kind::kGeography); }
bool Type::equatable() const { return groupable() && !Contains(Kind::kArray); }
bool Type::orderable() const { return equatable() && !is(Kind::kStruct); }

std::string Type::Name() const {
  std::string name(kNames[static_cast<size_t>(kind_)]);
  if (!members_) return name;
  name += '<';
  for (const Member& member : *members_) {
    absl::StrAppend(&name, &member == members_->data() ? "" : ", ", member.name,
                    member.name.empty() ? "" : " ", member.type.Name());
  }
  return name + '>';
}

bool Type::operator==(const Type& other) const {
  return kind_ == other.kind_ &&
         (members_ == other.members_ ||
          (members_ && other.members_ &&
           std::ranges::equal(*members_, *other.members_, {}, &Member::type, &Member::type)));
}

std::optional<Kind> ScalarKind(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(Kind::kRange); ++i) {
    if (absl::EqualsIgnoreCase(name, kNames[i])) return static_cast<Kind>(i);
  }
  for (const auto& [alias, kind] : kAliases) {
    if (absl::EqualsIgnoreCase(name, alias)) return kind;
  }
  return std::nullopt;
}

}  // namespace sluice::sql
