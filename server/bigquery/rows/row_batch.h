#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/bigquery/rows/column.h"
#include "server/bigquery/schema/definition.h"

namespace sluice::bigquery {

// What a row's _CHANGE_TYPE and _CHANGE_SEQUENCE_NUMBER say.
struct Change {
  enum class Kind { kInsert, kUpsert, kDelete };

  Kind kind = Kind::kInsert;
  std::string sequence;  // Compares as the number does. Empty if there is none.
};

// Checked rows, ready to be stored.
struct NewRows {
  int64_t count = 0;
  std::string block;
  std::vector<Change> changes;  // One for each row, or none if all are plain inserts.
  bool by_insert_all = false;
  int64_t billed_bytes = 0;
};

struct RowError {
  int64_t index;
  absl::Status status;
};

// Builds the rows of one request after another, reusing its memory.
//   batch.Start(now);
//   for each row: batch.Add([&](int64_t slot) { put values into the columns at `slot` });
//   NewRows rows = batch.Finish();
class RowBatch {
 public:
  explicit RowBatch(std::shared_ptr<const TableDefinition> table);
  RowBatch(const RowBatch&) = delete;
  ~RowBatch();

  const TableDefinition& table() const { return *table_; }
  const std::shared_ptr<const TableDefinition>& shared_table() const { return table_; }
  Column& root() { return root_; }
  // A top-level column, or a pseudocolumn of a table with a primary key. Null if there is none.
  Column* FindColumn(std::string_view name);
  bool IsPseudocolumn(const Column* column) const {
    return column == &change_type_ || column == &sequence_number_;
  }
  int64_t size() const { return size_; }
  int64_t cells() const { return cells_; }
  bool has_changes() const { return !changes_.empty(); }

  void Start(absl::Time now);

  // Adds the row that `fill` puts, or nothing if that fails. RESOURCE_EXHAUSTED is not the row's
  // fault: it means that the request is too large.
  template <typename Fill>
  absl::Status Add(Fill fill) {
    absl::Status status = root_.OpenRecord(size_);
    if (status.ok()) status = fill(size_);
    if (status.ok()) status = CloseRow();
    status.ok() ? static_cast<void>(++size_) : Truncate(size_);
    return status;
  }

  // Adds `count` plain rows that `fill` puts column by column, from the slot that it is given on.
  // If it returns false or a row is bad, nothing is added, and adding them singly shows why.
  bool AddColumns(int64_t count, absl::FunctionRef<bool(int64_t)> fill);

  void DropLast() { Truncate(--size_); }

  // Gives the row that is being added a column's default, unless it has a value there.
  absl::Status PutDefault(Column& column);

  NewRows Finish();

 private:
  absl::Status CloseRow();
  absl::Status Evaluate(const Expression& expression, Column& column, int64_t slot);
  void Truncate(int64_t size);

  const std::shared_ptr<const TableDefinition> table_;
  const Field root_field_;
  int64_t cells_ = 0;
  Column root_;
  Column change_type_;
  Column sequence_number_;
  std::vector<Change> changes_;
  std::unique_ptr<arrow::ArraySpan> finished_;
  int64_t size_ = 0;
  size_t last_block_size_ = 0;
  absl::Time now_;
};

}  // namespace sluice::bigquery
