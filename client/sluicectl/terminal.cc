#include "client/sluicectl/terminal.h"

#include <algorithm>
#include <iostream>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <utf8proc.h>

namespace sluice::ctl {
namespace {

// A wider cell sticks out, so that one long value does not pad every row.
constexpr size_t kWidestColumn = 100;

// Cuts the first character off `text`. Gives -1 for a byte that is not UTF-8.
utf8proc_int32_t NextCharacter(std::string_view& text) {
  utf8proc_int32_t character = -1;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(size < 0 ? 1 : size);
  return size < 0 ? -1 : character;
}

bool IsSafe(utf8proc_int32_t character) {
  // Scripts and emoji need the two joiners, which do no harm.
  if (character == 0x200c || character == 0x200d) return true;
  const utf8proc_category_t category = utf8proc_category(character);
  return character >= 0 && category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF &&
         category != UTF8PROC_CATEGORY_ZL && category != UTF8PROC_CATEGORY_ZP;
}

size_t Width(std::string_view printable) {
  size_t width = 0;
  while (!printable.empty()) width += utf8proc_charwidth(NextCharacter(printable));
  return width;
}

}  // namespace

std::string Printable(std::string_view text, size_t max_width) {
  std::string printable;
  for (size_t width = 0; !text.empty();) {
    if (width >= max_width) return printable + "...";
    const std::string_view before = text;
    const utf8proc_int32_t character = NextCharacter(text);
    const std::string_view bytes = before.substr(0, before.size() - text.size());
    const std::string shown = IsSafe(character) ? std::string(bytes) : absl::CHexEscape(bytes);
    width += Width(shown);
    printable += shown;
  }
  return printable;
}

void PrintLine(std::string_view text) { std::cout << Printable(text) << '\n'; }

void PrintNote(std::string_view text) { std::cerr << Printable(text) << '\n'; }

Table::Table(const std::vector<std::string>& headings, size_t max_cell_width)
    : max_cell_width_(max_cell_width) {
  Add(headings);
}

void Table::Add(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(Printable(cell, max_cell_width_));
}

void Table::Print(std::string_view indent) const {
  std::vector<size_t> widths(rows_.front().size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(Width(row[i]), kWidestColumn));
    }
  }
  for (const auto& row : rows_) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(2 + widths[i] - std::min(widths[i], Width(row[i])), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    std::cout << line << '\n';
  }
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace sluice::ctl
