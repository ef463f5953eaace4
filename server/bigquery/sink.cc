#include "server/bigquery/sink.h"

#include "server/bigquery/rows/json_decoder.h"
#include "server/bigquery/tables/changes.h"
#include "server/bigquery/tables/write_streams.h"
#include "server/common/status.h"

namespace sluice::bigquery {
namespace {

using SinkColumn = pubsub::TableSink::Column;

std::vector<SinkColumn> ColumnsOf(const Fields& fields) {
  std::vector<SinkColumn> columns;
  for (const Field& field : fields) {
    const auto mode = field.repeated()                ? SinkColumn::Mode::kRepeated
                      : field.mode == Mode::kRequired ? SinkColumn::Mode::kRequired
                                                      : SinkColumn::Mode::kNullable;
    columns.push_back({field.name, TypeName(field.type), mode, field.default_value != nullptr,
                       ColumnsOf(field.fields)});
  }
  return columns;
}

class JsonAppend final : public pubsub::TableSink::Append {
 public:
  JsonAppend(std::shared_ptr<Table> table, bool drop_unknown_fields)
      : table_(std::move(table)),
        batch_(table_->definition()),
        decoder_(batch_, JsonDecoder::Dialect::kSubscription, drop_unknown_fields) {
    batch_.Start(table_->environment().runtime.clock.Now());
  }

  std::vector<SinkColumn> columns() const override { return ColumnsOf(batch_.table().fields); }

  absl::Status Add(std::string_view row) override {
    const bool had_changes = batch_.has_changes();
    RETURN_IF_ERROR(batch_.Add([&](int64_t slot) { return decoder_.Fill(row, slot); }));
    if (!had_changes && batch_.has_changes()) {
      // Spares Commit the work. If it fails, so will Commit, and the fault is not the row's.
      const auto lock = table_->LockKeys();
      IndexPrimaryKeys(*table_).IgnoreError();
    }
    return absl::OkStatus();
  }

  absl::Status Commit(storage::Batch batch) override {
    return AppendToTable(*table_, batch_.Finish(), std::nullopt, batch);
  }

 private:
  const std::shared_ptr<Table> table_;
  RowBatch batch_;
  JsonDecoder decoder_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sink::Append>> Sink::Begin(std::string_view project,
                                                          std::string_view dataset,
                                                          std::string_view table,
                                                          bool drop_unknown_fields) {
  const TableName name = {{std::string(project), std::string(dataset)}, std::string(table)};
  ASSIGN_OR_RETURN(auto found, catalog_.GetTable(name));
  return std::make_unique<JsonAppend>(std::move(found), drop_unknown_fields);
}

}  // namespace sluice::bigquery
