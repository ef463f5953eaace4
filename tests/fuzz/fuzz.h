#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/status.h>
#include <absl/strings/str_split.h>

namespace sluice::fuzz {

// One parser, with what it must hold to for any input.
struct Target {
  // Gives the refusal, if any. It throws if a promise is broken.
  absl::Status Run(std::string_view input) const;

  std::string_view name;
  absl::Status (*parse)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

std::span<const Target> Targets();
Target RestTarget();

// An input may have several parts, such as a schema and a value.
inline constexpr std::string_view kSeparator = "\n====\n";

// The last part is all that is left, and missing ones are empty.
template <size_t kCount>
std::array<std::string_view, kCount> Parts(std::string_view input) {
  const std::vector<std::string_view> found =
      absl::StrSplit(input, absl::MaxSplits(kSeparator, kCount - 1));
  std::array<std::string_view, kCount> parts;
  std::ranges::copy(found, parts.begin());
  return parts;
}

void Require(bool holds, std::string_view promise, std::string_view detail = "");
// Whether it is OK. A refusal must blame the input, in words.
bool Accepted(const absl::Status& status);

// `path` starts at the top of the source tree.
std::string ReadFile(std::string_view path);
// The paragraphs of seeds/NAME.txt.
std::vector<std::string> ReadSeeds(std::string_view name);

// Changes an input by whole words, numbers and strings, which keeps far more of them well-formed
// than changing bytes does.
class Mutator {
 public:
  explicit Mutator(std::vector<std::string> seeds);
  Mutator(const Mutator&) = delete;

  std::string Mutate(std::string input, std::mt19937& random) const;

 private:
  std::string_view Replacement(std::string_view token, std::mt19937& random) const;

  const std::vector<std::string> seeds_;
  std::vector<std::string_view> words_;
  std::vector<std::string_view> strings_;
  std::vector<std::string_view> groups_;  // In brackets of any kind.
};

}  // namespace sluice::fuzz
