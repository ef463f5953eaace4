#include "server/sql/functions/function.h"

#include <algorithm>
#include <array>
#include <map>

#include <absl/container/inlined_vector.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "server/sql/guards.h"
#include "server/sql/syntax/parser.h"

namespace sluice::sql {
namespace {

using Family = std::pair<std::string_view, std::span<const Function> (*)()>;
constexpr auto kFamilies = std::to_array<Family>({
    {"Conditional", Operators},
    {"Conversion", ConversionFunctions},
    {"Mathematical", MathFunctions},
    {"String", StringFunctions},
    {"Regular expression", PatternFunctions},
    {"Encoding and hash", EncodingFunctions},
    {"Net", NetFunctions},
    {"Date and time", TimeFunctions},
    {"Interval and range", IntervalFunctions},
    {"Array", ArrayFunctions},
    {"JSON", JsonFunctions},
    {"Aggregate and window", AggregateFunctions},
});

std::vector<Kind> KindsOf(char letter) {
  using enum Kind;
  switch (letter) {
    case 'N':
      return {kInt64, kFloat64, kNumeric, kBigNumeric};
    case 'F':
      return {kFloat64, kNumeric, kBigNumeric};
    case 'M':
      return {kNumeric, kBigNumeric};
    case 'S':
      return {kString, kBytes};
    default:
      return {kDate, kDateTime, kTimestamp};
  }
}

// Reads the letter, if there is one, as its `choice`th type, and sets how many it has.
Parameter ReadParameter(std::string_view text, size_t choice, size_t& choices) {
  Parameter parameter;
  text = absl::StripAsciiWhitespace(text);
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    parameter.name = text.substr(0, colon);
    text.remove_prefix(colon + 1);
  }
  if (const size_t equals = text.find('='); equals != std::string_view::npos) {
    parameter.default_text = text.substr(equals + 1);
    text = text.substr(0, equals);
  }
  parameter.repeated = absl::ConsumeSuffix(&text, "...");
  parameter.optional = absl::ConsumeSuffix(&text, "?") || parameter.repeated;
  std::string_view inner = text;
  const bool array = absl::ConsumePrefix(&inner, "ARRAY<") && absl::ConsumeSuffix(&inner, ">");
  const bool range = absl::ConsumePrefix(&inner, "RANGE<") && absl::ConsumeSuffix(&inner, ">");
  if (inner == "T") {
    parameter.form = array ? Parameter::Form::kArrayOfTemplate : Parameter::Form::kTemplate;
  } else if (text == "ANY" || text == "PART") {
    parameter.form = text == "ANY" ? Parameter::Form::kAny : Parameter::Form::kPart;
  } else if (inner.size() == 1) {
    const std::vector<Kind> kinds = KindsOf(inner[0]);
    choices = kinds.size();
    const Type type = range ? Type::Range(kinds[choice]) : kinds[choice];
    parameter.type = array ? Type::Array(type) : type;
  } else {
    parameter.type = Parser(text).WholeType();
  }
  return parameter;
}

std::map<std::string_view, std::vector<Signature>> ReadTable() {
  std::map<std::string_view, std::vector<Signature>> table;
  for (const Family& family : kFamilies) {
    for (const Function& function : family.second()) {
      for (const std::string_view text : absl::StrSplit(function.signatures, ';')) {
        const size_t arrow = text.find("->");
        for (size_t choice = 0, choices = 1; choice < choices; ++choice) {
          Signature signature{
              &function, {}, ReadParameter(text.substr(arrow + 2), choice, choices)};
          for (const std::string_view parameter :
               absl::StrSplit(text.substr(0, arrow), ',', absl::SkipWhitespace())) {
            signature.parameters.push_back(ReadParameter(parameter, choice, choices));
          }
          table[function.name].push_back(std::move(signature));
        }
      }
    }
  }
  return table;
}

}  // namespace

std::span<const Signature> FindSignatures(std::string_view name) {
  static const auto& table = *new auto(ReadTable());
  const auto found = table.find(name);
  return found == table.end() ? std::span<const Signature>() : found->second;
}

std::vector<std::pair<std::string_view, std::vector<std::string_view>>> ListFunctions() {
  std::vector<std::pair<std::string_view, std::vector<std::string_view>>> list;
  for (const auto& [family, functions] : kFamilies) {
    std::vector<std::string_view> names;
    for (const Function& function : functions()) {
      if (!function.name.starts_with('$')) names.push_back(function.name);
    }
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    list.emplace_back(family, std::move(names));
  }
  return list;
}

Value Call::Evaluate(size_t index) const { return sql::Evaluate(*expr.args[index], context, row); }

Value Invoke(const Call& call) {
  const Function& function = *call.expr.function;
  if (!function.Is(kSeesNulls) && std::ranges::any_of(call.args, &Value::null)) return {};
  try {
    return function.kernel(call);
  } catch (const Error& error) {
    if (!call.expr.safe || !error.suppressible()) throw;
    return {};
  }
}

Value Evaluate(const Expr& expr, const Context& context, std::span<const Value> row) {
  if (expr.constant()) return expr.value;
  if (expr.kind == Expr::Kind::kColumn) return row[expr.column];
  if (expr.function->Is(kLazy)) return expr.function->kernel({expr, context, row});
  constexpr size_t kFewArguments = 4;
  absl::InlinedVector<Value, kFewArguments> args;
  size_t bytes = 0;
  for (const ExprPtr& arg : expr.args) {
    args.push_back(Evaluate(*arg, context, row));
    // Each is a copy, and some functions take any number of them.
    if (args.size() > kFewArguments) CheckValueBytes(bytes += Footprint(args.back(), arg->type));
  }
  return Invoke({expr, context, row, args});
}

}  // namespace sluice::sql
