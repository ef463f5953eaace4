#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include "server/bigquery/rows/row_batch.h"

namespace sluice::bigquery {

// Whether a column that the writer knows, but that a row leaves unset, takes its default value.
struct MissingValues {
  bool use_default = false;
  std::vector<std::pair<std::string, bool>> use_default_by_column;
};

// Keeps a response within the 4 MiB that clients accept by default.
inline constexpr size_t kMostRowErrors = 5000;

struct DecodedRows {
  NewRows rows;  // Empty if there are errors.
  std::vector<RowError> errors;
};

// A writer's schema, matched once with a table's, that turns the rows of AppendRows into columns.
class AppendDecoder {
 public:
  // Each takes the serialized `writer_schema` of a request.
  static absl::StatusOr<std::unique_ptr<AppendDecoder>> ForProto(
      std::shared_ptr<const TableDefinition> table, std::string_view writer_schema);
  static absl::StatusOr<std::unique_ptr<AppendDecoder>> ForArrow(
      std::shared_ptr<const TableDefinition> table, std::string_view writer_schema);

  virtual ~AppendDecoder() = default;

  const TableDefinition& table() const { return batch_.table(); }
  bool captures_changes() const { return captures_changes_; }
  // Whether the writer seems to have an earlier schema of the table: at any depth, it lacks the
  // column that was added last, or requires a value of a NULLABLE one.
  bool IsOutdated() const;

  // `rows` is the serialized `rows` of a request.
  absl::StatusOr<DecodedRows> Decode(std::string_view rows, const MissingValues& missing,
                                     absl::Time now);

 protected:
  explicit AppendDecoder(std::shared_ptr<const TableDefinition> table) : batch_(std::move(table)) {}

  // Finds the column for a field of the writer's, in the record `parent`. Null, with the field
  // noted as an extra one, if there is none.
  absl::StatusOr<Column*> Bind(Column& parent, std::string_view name, bool required);
  // Follows the last Bind for a record.
  absl::Status CheckBound(Column& record);

  // Calls AddRow for each row until it returns false.
  virtual absl::Status AddRows(std::string_view rows) = 0;

  template <typename Fill>
  bool AddRow(Fill fill) {
    absl::Status status = batch_.Add([&](int64_t slot) {
      absl::Status filled = fill(slot);
      for (auto next = defaulted_.begin(); next != defaulted_.end() && filled.ok(); ++next) {
        filled = batch_.PutDefault(**next);
      }
      return filled;
    });
    return status.ok() || NoteError(std::move(status));
  }

  // Tries to add `count` rows at once. If it fails, the caller goes on to AddRow.
  bool AddColumns(int64_t count, absl::FunctionRef<bool(int64_t)> fill) {
    return count > 0 && defaulted_.empty() && batch_.AddColumns(count, fill);
  }

  Column& root() { return batch_.root(); }

 private:
  bool NoteError(absl::Status error);
  absl::Status ChooseDefaults(const MissingValues& missing);

  RowBatch batch_;
  absl::flat_hash_set<const Column*> bound_;
  std::vector<std::string> extra_fields_;
  absl::Status missing_required_;
  bool captures_changes_ = false;
  bool requires_nullable_ = false;
  std::vector<Column*> with_default_;
  std::vector<Column*> defaulted_;  // Those of them that take it in this request.
  std::vector<RowError> errors_;
};

}  // namespace sluice::bigquery
