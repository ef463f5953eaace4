#include "server/values/decimal.h"

#include <algorithm>
#include <cstring>

#include <absl/strings/str_cat.h>
#include <arrow/util/decimal.h>

#include "server/values/scanner.h"

namespace sluice {
namespace {

// 2^255, the magnitude of the lowest BIGNUMERIC.
constexpr std::string_view kMagnitudeLimit =
    "57896044618658097711785492504343953926634992332820282019728792003956564819968";

// Cuts `digits` down to `size`, rounding by what is cut.
void Round(std::string& digits, size_t size, bool half_even) {
  const bool tie = digits[size] == '5' && digits.find_last_not_of('0') == size;
  const bool even = size == 0 || digits[size - 1] % 2 == 0;
  const bool up = digits[size] >= '5' && !(half_even && tie && even);
  digits.resize(size);
  if (!up) return;
  for (auto digit = digits.rbegin(); digit != digits.rend(); *digit++ = '0') {
    if (*digit == '9') continue;
    ++*digit;
    return;
  }
  digits.insert(0, "1");
}

Decimal FromDigits(std::string_view digits, bool negative) {
  Decimal number = {};
  for (Scanner in(digits); !in.done();) {
    uint64_t factor = 1;
    for (size_t i = std::min<size_t>(in.rest().size(), 18); i > 0; --i) factor *= 10;
    unsigned __int128 carry = *in.Number(18);
    for (uint64_t& word : number) {
      carry += static_cast<unsigned __int128>(word) * factor;
      word = static_cast<uint64_t>(carry);
      carry >>= 64;
    }
  }
  return negative ? arrow::BasicDecimal256(number).Negate().little_endian_array() : number;
}

}  // namespace

std::optional<Decimal> ParseDecimal(std::string_view text, const DecimalFormat& format) {
  Scanner in(absl::StripAsciiWhitespace(text));
  const bool negative = in.Negative();
  const std::string_view whole = in.Digits();
  const std::string_view fraction = in.Accept('.') ? in.Digits() : "";
  std::optional<int64_t> exponent = 0;
  if (in.Accept('e') || in.Accept('E')) {
    const int sign = in.Negative() ? -1 : 1;
    exponent = in.Number(9);
    if (exponent) *exponent *= sign;
  }
  if (!exponent || !in.done() || (whole.empty() && fraction.empty())) return std::nullopt;

  std::string digits = absl::StrCat(whole, fraction);
  digits.erase(0, digits.find_first_not_of('0'));
  const int64_t kept = std::ssize(digits) - std::ssize(fraction) + *exponent + format.rounded_scale;
  if (digits.empty() || kept < 0) return Decimal{};
  const int64_t most = format.integer_digits + format.rounded_scale;
  if (kept > most) return std::nullopt;
  if (kept < std::ssize(digits)) {
    Round(digits, kept, format.half_even);
  } else {
    digits.resize(kept, '0');
  }
  if (std::ssize(digits) > most) return std::nullopt;
  digits.append(format.stored_scale - format.rounded_scale, '0');
  if (digits.size() == kMagnitudeLimit.size() &&
      (negative ? digits > kMagnitudeLimit : digits >= kMagnitudeLimit)) {
    return std::nullopt;
  }
  return FromDigits(digits, negative);
}

std::optional<Decimal> DecimalFromBytes(std::string_view bytes) {
  if (bytes.empty() || bytes.size() > sizeof(Decimal)) return std::nullopt;
  Decimal number;
  number.fill((bytes.back() & 0x80) != 0 ? UINT64_MAX : 0);
  std::memcpy(number.data(), bytes.data(), bytes.size());
  return number;
}

bool HasAtMostDigits(const Decimal& number, int digits) {
  if (digits > arrow::BasicDecimal256::kMaxPrecision) return true;
  const arrow::BasicDecimal256& limit = arrow::BasicDecimal256::GetScaleMultiplier(digits);
  const arrow::BasicDecimal256 value(number);
  return value < limit && -limit < value;
}

Decimal ScaleUp(const Decimal& number, int digits) {
  return arrow::BasicDecimal256(number).IncreaseScaleBy(digits).native_endian_array();
}

void AppendDecimal(std::string& out, const Decimal& number, int scale) {
  std::string digits = arrow::Decimal256(number).ToIntegerString();
  if (scale <= 0 || scale > arrow::Decimal256::kMaxScale) {
    out += scale == 0 ? digits : absl::StrCat(digits, "e", -int64_t{scale});
    return;
  }
  if (digits.front() == '-') {
    out += '-';
    digits.erase(0, 1);
  }
  if (std::ssize(digits) <= scale) digits.insert(0, scale + 1 - digits.size(), '0');
  digits.insert(digits.size() - scale, ".");
  digits.resize(digits.find_last_not_of('0') + 1);
  if (digits.back() == '.') digits.pop_back();
  out += digits;
}

}  // namespace sluice
