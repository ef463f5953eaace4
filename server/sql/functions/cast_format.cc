// CAST with a FORMAT clause.

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "server/sql/functions/calendar.h"
#include "server/sql/functions/text.h"
#include "server/values/scanner.h"
#include "server/values/text.h"

namespace sluice::sql {
namespace {

constexpr std::string_view kTimeSeparators = "-./,';: ";
// The elements of CAST's formats, longest first, as those of FORMAT_TIMESTAMP.
constexpr auto kTimeElements = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"MONTH", "%B"},    {"YYYY", "%E4Y"},   {"RRRR", "%E4Y"},   {"HH24", "%H"},
    {"HH12", "%I"},     {"TZH:TZM", "%Ez"}, {"SS.FF1", "%E1S"}, {"SS.FF2", "%E2S"},
    {"SS.FF3", "%E3S"}, {"SS.FF4", "%E4S"}, {"SS.FF5", "%E5S"}, {"SS.FF6", "%E6S"},
    {"MON", "%b"},      {"DDD", "%j"},      {"DAY", "%A"},      {"YY", "%y"},
    {"MM", "%m"},       {"DD", "%d"},       {"DY", "%a"},       {"HH", "%I"},
    {"MI", "%M"},       {"SS", "%S"},       {"AM", "%p"},       {"PM", "%p"},
});

// `format` has the elements of PARSE_TIMESTAMP. What it leaves open of year and month is today's.
int64_t ReadCastTime(const Call& call, const std::string& format, Kind kind) {
  const auto count = [&](std::initializer_list<std::string_view> elements) {
    int found = 0;
    for (const std::string_view element : elements) found += absl::StrContains(format, element);
    return found;
  };
  const int years = count({"%E4Y", "%y"});
  const int months = count({"%m", "%b", "%B", "%j"});
  if (count({"%I"}) != count({"%p"}))
    Fail("A format needs both or neither of a 12-hour element and a meridian indicator");
  if (years > 1 || months > 1 || count({"%d", "%j"}) > 1 || count({"%H", "%I"}) > 1)
    Fail("The format '", Excerpt(call.bytes(1)), "' gives a part more than once");
  const absl::TimeZone zone = ZoneAt(call, 2);
  if (kind == Kind::kTime || (count({"%E4Y"}) == 1 && months == 1))
    return ParseFormattedTime(format, call.bytes(0), kind, zone);
  const std::string defaults = count({"%y"}) == 1 ? "%C-%m " : "%E4Y-%m ";
  const std::string today = FormatTime(defaults, call.context.now, Kind::kTimestamp, zone);
  try {
    return ParseFormattedTime(defaults + format, absl::StrCat(today, call.bytes(0)), kind, zone);
  } catch (const Error&) {
    Fail("Failed to parse input string \"", Excerpt(call.bytes(0)), "\" with the format '",
         Excerpt(call.bytes(1)), "'");
  }
}

const std::pair<std::string_view, std::string_view>* FindTimeElement(std::string_view rest) {
  const auto* found = std::ranges::find_if(kTimeElements, [&](const auto& entry) {
    return absl::StartsWithIgnoreCase(rest, entry.first);
  });
  if (found == kTimeElements.end() || absl::StartsWithIgnoreCase(rest, "SSSSS")) {
    throw Refusal(absl::StrCat("the format element at \"", Excerpt(rest), "\""));
  }
  return found;
}

Value CastTimeByFormat(const Call& call, bool to_text) {
  const Kind kind = (to_text ? call.type(0) : call.expr.type).kind();
  std::string out;
  for (Scanner in(call.bytes(1)); !in.done();) {
    if (absl::StrContains(kTimeSeparators, in.Peek())) {
      out += in.Take(1);
      continue;
    }
    const auto* found = FindTimeElement(in.rest());
    const std::string_view element = in.Take(found->first.size());
    std::string text(found->second);
    if (to_text) {
      text = FormatTime(text, call.integer(0), kind, ZoneAt(call, 2));
      if (text == found->second)
        Fail(Type(kind).Name(), " does not support the format element ", element);
      if (found->first == "DAY") text.resize(9, ' ');
      if (absl::ascii_islower(element[0])) absl::AsciiStrToLower(&text);
      if (absl::ascii_isupper(element[0]) && absl::ascii_isupper(element[1]))
        absl::AsciiStrToUpper(&text);
    }
    out += text;
  }
  if (to_text) return out;
  return ReadCastTime(call, out, kind);
}

}  // namespace

std::string TranslateTimeFormat(std::string_view format) {
  std::string out;
  for (Scanner in(format); !in.done();) {
    if (absl::StrContains(kTimeSeparators, in.Peek())) {
      out += in.Take(1);
    } else if (in.Accept('"')) {
      out += absl::StrReplaceAll(in.TakeWhile([](char c) { return c != '"'; }), {{"%", "%%"}});
      in.Accept('"');
    } else {
      const auto* element = FindTimeElement(in.rest());
      in.Take(element->first.size());
      out += element->second;
    }
  }
  return out;
}

Value CastByFormat(const Call& call) {
  const bool to_text = call.expr.type.is(Kind::kString);
  const Type& other = to_text ? call.type(0) : call.expr.type;
  if (other.kind() >= Kind::kDate && other.kind() <= Kind::kTimestamp)
    return CastTimeByFormat(call, to_text);
  const std::string format = absl::AsciiStrToUpper(call.bytes(1));
  if (other.is(Kind::kBytes) && (format == "HEX" || format == "BASE32" || format == "BASE64")) {
    const Function& codec = *FindSignatures((to_text ? "TO_" : "FROM_") + format)[0].function;
    return codec.kernel(call);
  }
  if (other.is(Kind::kBytes) && (format == "ASCII" || format == "UTF-8" || format == "UTF8")) {
    if (format == "ASCII" && !std::ranges::all_of(call.bytes(0), absl::ascii_isascii))
      Fail("The value is not ASCII");
    return CastValue(call[0], call.type(0), call.expr.type);
  }
  throw Refusal(absl::StrCat("the format '", Excerpt(format), "' in a CAST of ", other.Name()));
}

}  // namespace sluice::sql
