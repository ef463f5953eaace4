// The services refuse a resource in words, as Google's do. This finds the field that the words are
// about: the one whose key, value and enclosing keys they mention most.

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include "server/control/config/plan.h"

namespace sluice::config {
namespace {

// In lower case and singular, and split at case changes too, so that ackDeadlineSeconds meets
// ack_deadline_seconds.
std::vector<std::string> Words(std::string_view text) {
  std::vector<std::string> words;
  char last = ' ';
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || !absl::ascii_isascii(c); };
  for (const char c : text) {
    if (in_word(c)) {
      if (!in_word(last) || (absl::ascii_islower(last) && absl::ascii_isupper(c)))
        words.emplace_back();
      words.back() += absl::ascii_tolower(c);
    }
    last = c;
  }
  for (std::string& word : words) {
    if (word.size() > 3 && word.ends_with('s')) word.pop_back();
  }
  return words;
}

class Search {
 public:
  Search(std::string_view message, Field fallback, int threshold)
      : words_(Words(message)), best_(std::move(fallback)), best_score_(threshold) {}

  void Visit(const Field& field, int score) {
    const std::vector<std::string> key = Words(field.key());
    const bool generic = field.key() == "name" || field.key() == "fields" ||
                         field.key() == "field" || field.key() == "schema";
    if (Mentions(key)) {
      score += generic ? 1 : 2 + static_cast<int>(key.size());
    } else if (!key.empty() && Mentions({key.back()})) {
      score += 1;
    }
    // A column is known by its name, and another resource by its id.
    const std::optional<Field> name = field.Find("name");
    if (name && Mentions(Words(name->node().text))) score += 4;
    const std::string& text = field.node().text;
    if (field.key() != "name" && Mentions(Words(text.substr(text.find_last_of("/.") + 1))))
      score += 2;

    if (score > best_score_) {
      best_ = field;
      best_score_ = score;
    }
    for (const Field& child : field.Children()) Visit(child, score);
  }

  const Field& best() const { return best_; }

 private:
  bool Mentions(const std::vector<std::string>& phrase) const {
    return !std::ranges::search(words_, phrase).empty();
  }

  const std::vector<std::string> words_;
  Field best_;
  int best_score_;
};

// The field that holds a program, whose errors may mention anything.
std::optional<Field> ProgramOf(const Field& entry) {
  const Field holder = entry.Find("view").value_or(entry.Find("materializedView").value_or(entry));
  for (const char* key : {"query", "queryFile", "definition", "definitionFile"}) {
    if (std::optional<Field> program = holder.Find(key)) return program;
  }
  return std::nullopt;
}

}  // namespace

absl::Status Blame(const Resource& resource, const absl::Status& refusal) {
  if (refusal.ok()) return refusal;
  constexpr std::string_view kNotSettings[] = {"messages", "rows",          "data",       "tables",
                                               "views",    "subscriptions", "definition", "type",
                                               "load",     "tableReference"};
  const std::optional<Field> program = ProgramOf(resource.source);
  Search search(refusal.message(), program.value_or(resource.name_source), program ? 4 : 0);
  for (const Field& member : resource.source.Children()) {
    if (member.key() != resource.name_source.key() &&
        std::ranges::find(kNotSettings, member.key()) == std::end(kNotSettings))
      search.Visit(member, 0);
  }
  return {absl::IsNotFound(refusal) ? absl::StatusCode::kInvalidArgument : refusal.code(),
          search.best().Describe(refusal.message())};
}

absl::Status Blame(const Rows& rows, const absl::Status& failure) {
  if (failure.ok()) return failure;
  static const LazyRE2 kBadRow = {
      R"((?s)The last error: (?:JSON parsing error [^:]*: )?(.*?) line_number: (\d+) \w+: \d+)"
      R"re((?:(?: column_index: \d+)? column_name: "([^"]*)")?)re"};
  std::string problem;
  size_t line = 0;
  std::string column;
  if (!RE2::PartialMatch(failure.message(), *kBadRow, &problem, &line, &column))
    return {failure.code(), rows.source.Describe(failure.message())};
  if (rows.lines.empty()) {
    return {failure.code(), absl::StrCat(rows.source.Text(), ":", line, ": ", column,
                                         column.empty() ? "" : ": ", problem)};
  }
  Field place = rows.lines.at(line - 1);
  for (const std::string_view step : absl::StrSplit(column, '.')) {
    for (const Field& member : place.Children()) {
      if (place.is_map() && absl::EqualsIgnoreCase(member.key(), step)) place = member;
    }
  }
  return {failure.code(), place.Describe(problem)};
}

}  // namespace sluice::config
