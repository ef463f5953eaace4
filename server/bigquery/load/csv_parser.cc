#include "server/bigquery/load/csv_parser.h"

#include <algorithm>

#include "server/bigquery/limits.h"

namespace sluice::bigquery::load {
namespace {

bool EndsLine(char c) { return c == '\n' || c == '\r'; }

}  // namespace

CsvParser::CsvParser(TextInput& input, const Options& options, std::string delimiter)
    : options_(options), delimiter_(std::move(delimiter)), input_(input) {
  // The zero byte after the input stops the loops at its end.
  for (const uint8_t stop : {'\n', '\r', '\0'}) stops_bare_[stop] = stops_quoted_[stop] = true;
  stops_bare_[static_cast<uint8_t>(delimiter_[0])] = true;
  stops_quoted_[static_cast<uint8_t>(options.quote.value_or('\0'))] = true;
}

[[gnu::flatten]] bool CsvParser::Next() {
  line_ = input_.lines() + 1;
  offset_ = input_.offset();
  std::optional<size_t> size;
  for (bool last = false; !(size = Parse(input_.rest(), last));) {
    last = !input_.Fill();
    if (last && input_.rest().empty()) return false;
  }
  input_.Consume(*size, lines_);
  if (!escaped_.empty()) Unescape();
  return true;
}

std::optional<size_t> CsvParser::Parse(std::string_view text, bool last) {
  cells_.clear();
  escaped_.clear();
  problem_ = {};
  lines_ = 1;
  const char* at = text.data();
  const char* const end = at + text.size();
  for (bool more = !EndsLine(*at); more;) {
    at = *at == options_.quote && at != end ? ParseQuoted(at + 1, end) : ParseBare(at, end);
    more = AtDelimiter(at, end) && cells_.size() <= limits::kColumns;
    if (more) at += delimiter_.size();
  }
  if (at != end && !EndsLine(*at)) {
    problem_ = cells_.size() > limits::kColumns
                   ? "The row has more columns than a table can have."
                   : "Data between close quote character and field separator.";
    at = std::find_if(at, end, EndsLine);
  }
  // A carriage return may be half of a line break.
  if (!last && (at == end || (*at == '\r' && at + 1 == end))) return std::nullopt;
  if (at != end) at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;
  return at - text.data();
}

const char* CsvParser::ParseBare(const char* begin, const char* end) {
  for (const char* at = begin;; ++at) {
    while (!stops_bare_[static_cast<uint8_t>(*at)]) ++at;
    if (AtDelimiter(at, end) || at == end || EndsLine(*at)) {
      cells_.emplace_back(std::string_view(begin, at), false);
      return at;
    }
    if (*at == '\0') NoteZeroByte();
  }
}

const char* CsvParser::ParseQuoted(const char* begin, const char* end) {
  bool escaped = false;
  for (const char* at = begin;; ++at) {
    while (!stops_quoted_[static_cast<uint8_t>(*at)]) ++at;
    if (at == end || (EndsLine(*at) && !options_.allow_quoted_newlines)) {
      problem_ = options_.allow_quoted_newlines
                     ? "Missing close quote character."
                     : "Missing close quote character. If values hold line breaks, set "
                       "allowQuotedNewlines.";
      return at;
    }
    if (*at != options_.quote) {
      if (*at == '\0') NoteZeroByte();
      if (*at == '\n' || (*at == '\r' && at[1] != '\n')) ++lines_;
    } else if (at + 1 != end && at[1] == *at) {
      escaped = true;
      ++at;
    } else {
      if (escaped) escaped_.push_back(cells_.size());
      cells_.emplace_back(std::string_view(begin, at), true);
      return at + 1;
    }
  }
}

void CsvParser::NoteZeroByte() {
  if (options_.preserve_control_characters) return;
  problem_ =
      "Bad character (ASCII 0) encountered. If the file is UTF-16 or UTF-32, set encoding; "
      "otherwise set preserveAsciiControlCharacters.";
}

void CsvParser::Unescape() {
  unescaped_.clear();
  unescaped_.reserve(input_.offset() - offset_);  // So that the cells never move.
  for (const size_t index : escaped_) {
    std::string_view& text = cells_[index].text;
    const size_t begin = unescaped_.size();
    for (size_t i = 0; i < text.size(); i += text[i] == options_.quote ? 2 : 1)
      unescaped_ += text[i];
    text = std::string_view(unescaped_).substr(begin);
  }
}

}  // namespace sluice::bigquery::load
