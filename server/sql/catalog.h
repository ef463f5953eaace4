#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/sql/syntax/ast.h"

// What a query may read. The owner of the tables implements all of this, and throws Error.
namespace sluice::sql {

// The values of a partitioning column that a query may need, as closed intervals.
using Bounds = std::vector<std::pair<int64_t, int64_t>>;

// One column in Arrow's memory layout. DATE has 32 bits; the decimals have 128 and 256; a RANGE is
// a struct whose open ends are NULL.
struct ColumnData {
  int64_t offset = 0;
  const uint8_t* validity = nullptr;
  const uint8_t* values = nullptr;  // Or the 32-bit offsets of strings and arrays.
  const char* bytes = nullptr;
  std::vector<ColumnData> children;
};

struct Batch {
  int64_t size = 0;  // 0 at the end.
  // Either the columns that were asked for, or whole rows.
  std::vector<ColumnData> columns;
  std::span<const Values> rows;
  std::shared_ptr<const void> owner;
};

class Reader {
 public:
  virtual ~Reader() = default;
  // Thread-safe.
  virtual Batch Next() = 0;
};

struct Selection {
  std::vector<int> columns;
  std::optional<Bounds> bounds;  // Rows outside them may be left out.
};

// A table's rows at one moment.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::unique_ptr<Reader> Read(const Selection& selection) const = 0;
  virtual int64_t EstimateRows() const = 0;
  // What BigQuery would count as processed.
  virtual int64_t CountBytes(const Selection& /*selection*/) const { return 0; }
};

std::shared_ptr<const Source> SourceOfRows(std::vector<Values> rows);

struct TableColumn {
  std::string name;  // Empty for a column that queries cannot name.
  Type type;
  bool pseudo = false;  // SELECT * leaves it out.
  std::string default_text;
  std::string refusal;  // Why it cannot be read, if so.
};

struct Table {
  std::string name;
  std::vector<TableColumn> columns;
  std::shared_ptr<const Source> source;
  int partition_column = -1;
  bool has_partition_date = false;  // Whether _PARTITIONDATE is the day of that column.
  std::vector<int> filter_columns;  // If there are any, a query must filter on one of them.
  int row_id_column = -1;           // An INT64 by which DML names a row.

  // A view has these instead of a source.
  std::string view_query;
  std::string project;
  // And a wildcard table has these, by suffix.
  std::vector<std::pair<std::string, std::shared_ptr<const Table>>> shards;
};

struct Routine {
  enum class Kind { kFunction, kJavaScript, kTableFunction, kProcedure };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string project;
  std::vector<ast::Parameter> parameters;
  std::optional<Type> returns;  // A STRUCT of the columns, for a table function.
  std::string body;
};

class Catalog {
 public:
  virtual ~Catalog() = default;

  // Within a statement, a name always gives the same rows. `time` looks into the past.
  virtual std::shared_ptr<const Table> FindTable(const ast::Path& path,
                                                 std::optional<int64_t> time) = 0;
  // Null if there is none.
  virtual std::shared_ptr<const Routine> FindRoutine(const ast::Path& path) = 0;
};

}  // namespace sluice::sql
