#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// A number times ten to the power of its scale: 256 bits of two's complement, low word first.
using Decimal = std::array<uint64_t, 4>;

inline constexpr int kNumericScale = 9;
inline constexpr int kNumericIntegerDigits = 29;
inline constexpr int kBigNumericScale = 38;
inline constexpr int kBigNumericIntegerDigits = 39;  // The first of them is only partly used.

struct DecimalFormat {
  int stored_scale;
  int integer_digits;
  int rounded_scale;  // At most `stored_scale`.
  bool half_even = false;
};

// Takes a sign, a fraction and an exponent. Gives nothing for other text or a number out of range.
std::optional<Decimal> ParseDecimal(std::string_view text, const DecimalFormat& format);
// Sign-extends 1 to 32 bytes, lowest first.
std::optional<Decimal> DecimalFromBytes(std::string_view bytes);
bool HasAtMostDigits(const Decimal& number, int digits);
// Times ten to the power of `digits`, which must not overflow.
Decimal ScaleUp(const Decimal& number, int digits);

// Plain notation with no trailing zeros in the fraction. A `scale` that no column type
// has is written as an exponent.
void AppendDecimal(std::string& out, const Decimal& number, int scale);

}  // namespace sluice
