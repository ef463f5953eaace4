#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/bigquery/load/file.h"

namespace sluice::bigquery::load {

// Splits a file into records by BigQuery's rules. Arrow's parser will not do: it takes no jagged
// rows, passes over stray quotes, and cannot say on which line a record was.
class CsvParser {
 public:
  struct Cell {
    std::string_view text;
    bool quoted = false;
  };

  CsvParser(TextInput& input, const Options& options, std::string delimiter);

  // Moves to the next record. False at the end of the file.
  bool Next();

  // None for a blank line, and never many more than a table can have.
  const std::vector<Cell>& cells() const { return cells_; }
  // Why the record is malformed, in which case it ends with its line. Empty if it is not.
  std::string_view problem() const { return problem_; }
  int64_t line() const { return line_; }
  int64_t offset() const { return offset_; }

 private:
  // The size of the record at the start of `text`. Nothing if it may go on after `text`.
  std::optional<size_t> Parse(std::string_view text, bool last);
  // These return where the cell ends.
  const char* ParseBare(const char* begin, const char* end);
  const char* ParseQuoted(const char* begin, const char* end);
  bool AtDelimiter(const char* at, const char* end) const {
    return *at == delimiter_[0] && at != end &&
           (delimiter_.size() == 1 || std::string_view(at, end).starts_with(delimiter_));
  }
  void NoteZeroByte();
  void Unescape();

  const Options& options_;
  const std::string delimiter_;
  TextInput& input_;
  std::array<bool, 256> stops_bare_{};
  std::array<bool, 256> stops_quoted_{};
  std::vector<Cell> cells_;
  std::vector<size_t> escaped_;  // The cells that have doubled quotes.
  std::string unescaped_;
  std::string_view problem_;
  int64_t line_ = 0;
  int64_t lines_ = 1;  // That the record spans.
  int64_t offset_ = 0;
};

}  // namespace sluice::bigquery::load
