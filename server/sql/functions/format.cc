// The function FORMAT.

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "server/sql/functions/decimal.h"
#include "server/sql/functions/text.h"
#include "server/sql/limits.h"
#include "server/values/scanner.h"
#include "server/values/text.h"

namespace sluice::sql {
namespace {

// Unlike a string, bytes have no escapes such as \n.
std::string EscapeBytes(std::string_view bytes, std::string_view quotes) {
  std::string text;
  for (const char c : bytes) {
    if (!absl::ascii_isprint(c)) {
      absl::StrAppendFormat(&text, "\\x%02x", static_cast<uint8_t>(c));
      continue;
    }
    if (c == '\\' || absl::StrContains(quotes, c)) text += '\\';
    text += c;
  }
  return text;
}

std::string Quote(std::string_view text, bool bytes) {
  const char quote = absl::StrContains(text, '"') && !absl::StrContains(text, '\'') ? '\'' : '"';
  std::string quoted = {quote};
  if (bytes) return quoted + EscapeBytes(text, quoted) + quote;
  for (const char& c : text) {
    const bool other_quote = (c == '"' || c == '\'') && c != quote;
    const bool plain = other_quote || !absl::ascii_isascii(c);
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
      return literal ? "b" + Quote(text, true) : EscapeBytes(text, "\"'`");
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

}  // namespace sluice::sql
