// A table's rows as JSON lines, in which each value is text for its column to read.

#include <absl/strings/match.h>

#include "server/control/config/values.h"

namespace sluice::config {
namespace {

// The schema has not been checked yet, so any part of it may be missing.
const Json& Part(const Json& object, std::string_view name) {
  static const Json absent;
  return object.contains(name) ? object[name] : absent;
}

bool Is(const Json& text, std::string_view expected) {
  return text.is_string() && absl::EqualsIgnoreCase(text.get_ref<const std::string&>(), expected);
}

const Json& ColumnNamed(const Json& record, std::string_view name) {
  for (const Json& column : Part(record, "fields")) {
    if (Is(Part(column, "name"), name)) return column;
  }
  return Part(record, "");
}

Json ReadCell(const Field& value, const Json& column, bool is_element) {
  if (value.node().kind == Node::Kind::kNull) return nullptr;
  const bool is_array = !is_element && Is(Part(column, "mode"), "REPEATED");
  if (Is(Part(column, "type"), "JSON") && !is_array && !value.is_scalar())
    return ToJsonText(value.node());
  if (value.is_scalar()) return value.Text();
  Json cell = value.is_list() ? Json::array() : Json::object();
  for (const Field& child : value.Children()) {
    if (value.is_list()) {
      cell.push_back(ReadCell(child, column, true));
    } else {
      cell[child.key()] = ReadCell(child, ColumnNamed(column, child.key()), false);
    }
  }
  return cell;
}

}  // namespace

Rows ReadRows(const Field& rows, const Json& schema, const Files& files) {
  Rows read = {.source = rows, .lines = files.Records(rows)};
  for (const Field& row : read.lines) {
    if (!row.is_map()) row.Fail("Expected a mapping from column names to values.");
    absl::StrAppend(&read.content, ReadCell(row, schema, true).dump(), "\n");
  }
  return read;
}

}  // namespace sluice::config
