#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "server/sql/functions/calendar.h"
#include "server/sql/functions/decimal.h"
#include "server/sql/functions/text.h"
#include "server/sql/limits.h"
#include "server/values/scanner.h"
#include "server/values/text.h"

namespace sluice::sql {
namespace {

std::string Quote(std::string_view text, bool bytes) {
  const char quote = absl::StrContains(text, '"') && !absl::StrContains(text, '\'') ? '\'' : '"';
  std::string quoted = {quote};
  for (const char& c : text) {
    const bool other_quote = (c == '"' || c == '\'') && c != quote;
    const bool plain = other_quote || (!bytes && !absl::ascii_isascii(c));
    quoted += plain ? std::string{c} : absl::CHexEscape({&c, 1});
  }
  return quoted + quote;
}

// What %t gives, or %T if `literal`.
std::string Show(const Value& value, const Type& type, bool literal) {
  if (value.null()) return "NULL";
  if (type.is(Kind::kArray) || type.is(Kind::kStruct)) {
    const bool array = type.is(Kind::kArray);
    std::string text = array ? "[" : literal && value.items().size() < 2 ? "STRUCT(" : "(";
    for (size_t i = 0; i < value.items().size(); ++i) {
      absl::StrAppend(&text, i == 0 ? "" : ", ",
                      Show(value.items()[i], type.members()[array ? 0 : i].type, literal));
    }
    return text + (array ? "]" : ")");
  }
  std::string text = ToText(value, type);
  switch (type.kind()) {
    case Kind::kInt64:
    case Kind::kBool:
      return text;
    case Kind::kFloat64:
      if (!std::isfinite(value.real()))
        return literal ? absl::StrCat("CAST(\"", text, "\" AS FLOAT64)") : text;
      return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
    case Kind::kString:
      return literal ? Quote(text, false) : text;
    case Kind::kBytes:
      return literal ? "b" + Quote(text, true) : absl::CHexEscape(text);
    default:
      if (!literal) return text;
      return absl::StrCat(type.Name(), " ", Quote(text, false),
                          type.is(Kind::kInterval) ? " YEAR TO SECOND" : "");
  }
}

struct Specifier {
  std::string flags;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char letter = 0;

  bool Has(char flag) const { return absl::StrContains(flags, flag); }
};

std::string Printf(const std::string& format, absl::FormatArg arg) {
  std::string text;
  std::ignore = absl::FormatUntyped(&text, absl::UntypedFormatSpec(format), {arg});
  return text;
}

std::string FormatNumber(const Specifier& spec, const Value& value, const Type& type) {
  const bool whole = absl::StrContains("dioxX", spec.letter);
  const bool hex = spec.letter == 'x' || spec.letter == 'X';
  const std::string format = absl::StrCat("%", spec.Has('#') ? "#" : "",
                                          spec.precision ? absl::StrCat(".", *spec.precision) : "",
                                          std::string{spec.letter});
  std::string digits;
  if (whole) {
    const auto bits = static_cast<uint64_t>(value.integer());
    digits = (value.integer() < 0 ? "-" : "") +
             Printf(format, absl::FormatArg(value.integer() < 0 ? -bits : bits));
  } else if (!type.is(Kind::kFloat64) && absl::ascii_tolower(spec.letter) == 'f') {
    digits = decimal::ToFixedText(value, type.kind(), static_cast<int>(spec.precision.value_or(6)));
  } else {
    digits = Printf(format, absl::FormatArg(CastValue(value, type, Kind::kFloat64).real()));
  }
  std::string sign = spec.Has('+') ? "+" : spec.Has(' ') ? " " : "";
  if (digits.starts_with('-')) {
    sign = "-";
    digits.erase(0, 1);
  }
  if (spec.Has('\'')) {
    const int64_t group = hex || spec.letter == 'o' ? 4 : 3;
    const auto end = static_cast<int64_t>(
        whole ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size()));
    for (int64_t at = end - group; at > 0; at -= group) digits.insert(at, hex ? ":" : ",");
  }
  if (spec.Has('0') && !spec.Has('-') &&
      (whole ? !spec.precision : absl::ascii_isdigit(digits[0]))) {
    digits.insert(0, std::max<int64_t>(0, spec.width - std::ssize(sign) - std::ssize(digits)), '0');
  }
  return sign + digits;
}

// Nothing if a NULL makes the whole result NULL.
std::optional<std::string> FormatArgument(const Specifier& spec, const Value& value,
                                          const Type& type, bool untyped) {
  const bool whole = absl::StrContains("dioxX", spec.letter);
  const bool real = absl::StrContains("fFeEgG", spec.letter);
  const bool shows = spec.letter == 't' || spec.letter == 'T';
  const bool suits = shows || (whole && type.is(Kind::kInt64)) ||
                     (real && type.is_number() && !type.is(Kind::kInt64)) ||
                     (spec.letter == 's' && type.is(Kind::kString)) ||
                     (spec.letter == 'p' && type.is(Kind::kJson));
  if (!suits && !untyped)
    Fail("Invalid type for an argument to FORMAT: %", std::string{spec.letter}, " does not take ",
         type.Name());
  if (value.null() && !shows) return std::nullopt;
  std::string text =
      whole || real ? FormatNumber(spec, value, type) : Show(value, type, spec.letter == 'T');
  if (!whole && !real && spec.precision) {
    std::string_view rest = text;
    for (int64_t i = 0; i < *spec.precision && !rest.empty(); ++i) TakeCodePoint(rest);
    text.resize(text.size() - rest.size());
  }
  const int64_t padding = spec.width - static_cast<int64_t>(CharacterCount(text));
  return text.insert(spec.Has('-') ? text.size() : 0, std::max<int64_t>(0, padding), ' ');
}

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

std::string ToLiteral(const Value& value, const Type& type) { return Show(value, type, true); }

Value Format(const Call& call) {
  if (call[0].null()) return {};
  size_t next = 1;
  bool null = false;
  const auto take = [&] {
    if (next == call.size())
      Fail("Too few arguments to FORMAT for pattern \"", Excerpt(call.bytes(0)), "\"");
    return next++;
  };
  Scanner in(call.bytes(0));
  const auto size = [&] {
    int64_t number = in.Number(18).value_or(0);
    if (in.Accept('*')) {
      const size_t index = take();
      if (!call.Has(index, Kind::kInt64)) Fail("Invalid type for a width or precision in FORMAT");
      null |= call[index].null();
      number = null ? 0 : call.integer(index);
    }
    constexpr auto kMost = static_cast<int64_t>(limits::kGeneratedBytes);
    if (number > kMost || number < -kMost) Fail("Output string too long while evaluating FORMAT");
    return number;
  };
  std::string text;
  while (!in.done()) {
    text += in.TakeWhile([](char c) { return c != '%'; });
    if (!in.Accept('%')) break;
    if (in.Accept('%')) {
      text += '%';
      continue;
    }
    Specifier spec{std::string(in.TakeWhile([](char c) { return absl::StrContains("-+ #0'", c); })),
                   size()};
    if (spec.width < 0) spec = {spec.flags + '-', -spec.width};
    if (const int64_t precision = in.Accept('.') ? size() : -1; precision >= 0)
      spec.precision = precision;
    spec.letter = in.Peek();
    if (spec.letter == 'P') throw Refusal("%P in FORMAT");
    if (in.Take(1).empty() || !absl::StrContains("dioxXfFeEgGsptT", spec.letter))
      Fail("Invalid format specifier in FORMAT");
    const size_t index = take();
    const auto piece =
        FormatArgument(spec, call[index], call.type(index), call.expr.args[index]->untyped);
    null |= !piece;
    text += piece.value_or("");
  }
  if (next < call.size())
    Fail("Too many arguments to FORMAT for pattern \"", Excerpt(call.bytes(0)), "\"");
  return null ? Value() : text;
}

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
