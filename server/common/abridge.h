#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

namespace sluice {

// The valid UTF-8 within the first `most_bytes` of `text`, and "..." if that is not all of it.
inline std::string Abridge(std::string_view text, size_t most_bytes) {
  const size_t size = utf8_range::SpanStructurallyValid(text.substr(0, most_bytes));
  return absl::StrCat(text.substr(0, size), size < text.size() ? "..." : "");
}

}  // namespace sluice
