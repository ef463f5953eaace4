#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sluice {

// Twelve digits that are the same for one project id on every server.
inline std::string ProjectNumber(std::string_view id) {
  constexpr uint64_t kLeast = 100'000'000'000;
  uint64_t number = 0;
  for (const char c : id) number = (number * 1'000'003 + static_cast<uint8_t>(c)) % (9 * kLeast);
  return std::to_string(kLeast + number);
}

}  // namespace sluice
