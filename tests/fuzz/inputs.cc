// Where inputs come from: the seeds, and changes to them.

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "tests/fuzz/fuzz.h"

namespace sluice::fuzz {
namespace {

using namespace std::string_view_literals;
using Tokens = std::vector<std::string_view>;

const Tokens kEdgeNumbers = absl::StrSplit(
    "0 1 -1 2 7 13 24 38 39 60 64 77 256 9999 10000 65536 2147483647 -2147483648 2147483648 "
    "4294967296 "
    "253402300800 315576000000 9007199254740993 9223372036854775 9223372036854775807 "
    "-9223372036854775807 -9223372036854775808 18446744073709551615 0.5 -0.0 1e18 1e19 1e308 "
    "-1e308 1e-320 1e999999999999 99999999999999999999999999999.999999999",
    ' ');
const Tokens kEdgeValues = {"null", "NULL", "true", "[]", "{}", "()", "[null]", "[[1]]", "''",
                            "\"\"", "-1",   "1.5",  "é",  "\\", "%",  "\xff",   "\0"sv,  "\n"};
// As varints: the ends of 32 and 64 bits, plain and in zigzag.
const Tokens kEdgeBytes = {"\xff\xff\xff\xff\x07",
                           "\xff\xff\xff\xff\x0f",
                           "\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
                           "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
                           "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
                           "\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"};

bool IsQuote(char c) { return c == '"' || c == '\''; }
bool IsOpening(char c) { return c == '(' || c == '[' || c == '{'; }
bool IsClosing(char c) { return c == ')' || c == ']' || c == '}'; }

// Words, numbers, quoted strings and groups in brackets. The last two overlap what is inside them.
Tokens TokensOf(std::string_view text) {
  Tokens tokens;
  std::vector<size_t> open;
  size_t quote = std::string_view::npos;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t start = at;
    if (absl::ascii_isalnum(text[at])) {
      const auto continues =
          absl::ascii_isdigit(text[at]) ? absl::ascii_isdigit : absl::ascii_isalnum;
      while (at + 1 < text.size() && (continues(text[at + 1]) || text[at + 1] == '_')) ++at;
      tokens.push_back(text.substr(start, at + 1 - start));
    } else if (IsOpening(text[at])) {
      open.push_back(at);
    } else if (IsClosing(text[at]) && !open.empty()) {
      tokens.push_back(text.substr(open.back(), at + 1 - open.back()));
      open.pop_back();
    } else if (IsQuote(text[at]) && quote == std::string_view::npos) {
      quote = at;
    } else if (IsQuote(text[at]) && text[at] == text[quote]) {
      tokens.push_back(text.substr(quote, at + 1 - quote));
      quote = std::string_view::npos;
    }
  }
  return tokens;
}

std::string_view Pick(const Tokens& tokens, std::mt19937& random) {
  return tokens.empty() ? "" : tokens[random() % tokens.size()];
}

}  // namespace

void Require(bool holds, std::string_view promise, std::string_view detail) {
  if (!holds) throw std::logic_error(absl::StrCat("Broken promise: ", promise, ". ", detail));
}

bool Accepted(const absl::Status& status) {
  if (status.ok()) return true;
  Require(!absl::IsInternal(status) && !absl::IsUnknown(status) && !absl::IsDataLoss(status) &&
              !status.message().empty(),
          "a refusal blames the input", status.ToString());
  return false;
}

absl::Status Target::Run(std::string_view input) const {
  absl::Status outcome = parse(input);
  Accepted(outcome);
  return outcome;
}

std::string ReadFile(std::string_view path) {
  std::ifstream file(absl::StrCat(SLUICE_SOURCE_DIR, "/", path));
  Require(file.is_open(), "the seeds exist", path);
  std::stringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<std::string> ReadSeeds(std::string_view name) {
  const std::string text = ReadFile(absl::StrCat("tests/fuzz/seeds/", name, ".txt"));
  return absl::StrSplit(absl::StripSuffix(text, "\n"), "\n\n");
}

Mutator::Mutator(std::vector<std::string> seeds) : seeds_(std::move(seeds)) {
  std::set<std::string_view> distinct;
  for (const std::string& seed : seeds_)
    std::ranges::copy(TokensOf(seed), std::inserter(distinct, distinct.end()));
  for (const std::string_view token : distinct)
    (IsQuote(token[0]) ? strings_ : IsOpening(token[0]) ? groups_ : words_).push_back(token);
}

std::string_view Mutator::Replacement(std::string_view token, std::mt19937& random) const {
  const auto chance = random() % 12;
  if (chance == 0) return Pick(kEdgeValues, random);
  if (chance == 1) return Pick(random() % 2 == 0 ? groups_ : strings_, random);
  if (chance == 2 || absl::ascii_isdigit(token[0])) return Pick(kEdgeNumbers, random);
  return Pick(IsQuote(token[0]) ? strings_ : IsOpening(token[0]) ? groups_ : words_, random);
}

std::string Mutator::Mutate(std::string input, std::mt19937& random) const {
  do {
    const Tokens tokens = TokensOf(input);
    if (tokens.empty()) return seeds_[random() % seeds_.size()];
    // Numbers are few, and their edges are where most faults are.
    std::string_view token = Pick(tokens, random);
    for (auto tries = random() % 4; tries > 0 && !absl::ascii_isdigit(token[0]); --tries)
      token = Pick(tokens, random);
    const size_t at = token.data() - input.data();
    const size_t anywhere = random() % input.size();
    switch (random() % 16) {
      case 0:
        input[anywhere] = static_cast<char>(random());
        break;
      case 1:
        input.replace(anywhere, 1, Pick(kEdgeBytes, random));
        break;
      case 2:
        input.erase(at, token.size() + random() % 3);
        break;
      case 3:
        input.insert(at, absl::StrCat(token, random() % 2 == 0 ? ", " : " "));
        break;
      case 4:
      case 5:
        input.replace(at, token.size(), std::string(Pick(tokens, random)));
        break;
      default:
        input.replace(at, token.size(), Replacement(token, random));
    }
  } while (random() % 3 == 0);
  return input;
}

}  // namespace sluice::fuzz
