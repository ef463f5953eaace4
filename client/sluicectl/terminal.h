#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Text for people. Whatever came from the server or from a file passes through Printable.
namespace sluice::ctl {

// Spells out control characters, invisible ones and bytes that are not UTF-8, so that the text
// stays on its line and cannot drive the terminal. Beyond `max_width` columns it is cut.
std::string Printable(std::string_view text, size_t max_width = std::string::npos);

void PrintLine(std::string_view text);
// To standard error.
void PrintNote(std::string_view text);

class Table {
 public:
  explicit Table(const std::vector<std::string>& headings,
                 size_t max_cell_width = std::string::npos);

  void Add(const std::vector<std::string>& cells);
  bool empty() const { return rows_.size() == 1; }
  void Print(std::string_view indent = "") const;

 private:
  size_t max_cell_width_;
  std::vector<std::vector<std::string>> rows_;
};

// "1 row", "2 rows"
std::string Counted(int64_t count, std::string_view noun);

}  // namespace sluice::ctl
