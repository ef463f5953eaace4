#include "server/bigquery/inspection.h"

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/catalog/current_table.h"
#include "server/bigquery/tables/placed_rows.h"
#include "server/bigquery/tables/scan.h"
#include "server/bigquery/tables/write_streams.h"
#include "server/common/proto_time.h"
#include "sluice/v1/inspection.pb.h"

namespace sluice::bigquery {
namespace {

using ::sluice::v1::TableStatus;

constexpr size_t kMostStreams = 1000;

absl::Status Summarize(const View& view, TableStatus& status) {
  ASSIGN_OR_RETURN(const int64_t rows, CountRows(view, std::nullopt));
  ASSIGN_OR_RETURN(int64_t buffered, CountRows(view, std::nullopt, view.progress.extracted_end()));
  ASSIGN_OR_RETURN(const auto placed, CountPlacedRows(view));
  for (const auto& [partition, total] : placed) buffered -= total.rows;
  status.set_name(view.definition->name.Path());
  status.set_rows(rows);
  status.set_buffer_rows(buffered);
  if (buffered > 0) *status.mutable_oldest_buffered_time() = ToProto(view.oldest_buffered);
  return absl::OkStatus();
}

// A run is read only where some of its rows have been replaced.
absl::Status CountByPartition(View view, const stored::Run& run,
                              std::map<Partition, int64_t>& rows) {
  ASSIGN_OR_RETURN(const auto replaced, Replacements(view, run.begin(), run.end()));
  if (replaced.empty()) {
    for (const auto& segment : run.segments()) rows[segment.partition()] += segment.rows();
    return absl::OkStatus();
  }
  Scan scan(std::move(view),
            {.order = ScanOptions::Order::kStored, .from = {run.begin()}, .with_placement = true});
  // A chunk never spans two runs.
  ASSIGN_OR_RETURN(const Chunk chunk, scan.Next());
  if (chunk.size() == 0 || chunk.ordinals.front() >= run.end()) return absl::OkStatus();
  for (const Partition partition : chunk.partitions) ++rows[partition];
  return absl::OkStatus();
}

absl::Status AddPartitions(const View& view, TableStatus& status) {
  std::map<Partition, int64_t> rows;
  RETURN_IF_ERROR(ForEachRun(view, 0, [&](const stored::Run& run) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(CountByPartition(view, run, rows));
    return true;
  }));
  ASSIGN_OR_RETURN(const auto placed, CountPlacedRows(view));
  for (const auto& [partition, total] : placed) rows[partition] += total.rows;
  const Partitioning& partitioning = view.definition->partitioning;
  for (const auto& [partition, count] : rows) {
    TableStatus::Partition& entry = *status.add_partitions();
    if (partitioning.unit != Partitioning::Unit::kNone) entry.set_id(partitioning.IdOf(partition));
    entry.set_rows(count);
  }
  return absl::OkStatus();
}

absl::Status AddStreams(const View& view, absl::Time now, TableStatus& status) {
  using Record = stored::WriteStream;
  ASSIGN_OR_RETURN(const auto streams, ListStreams(view, now, kMostStreams));
  for (const auto& [id, record] : streams) {
    TableStatus::WriteStream& entry = *status.add_streams();
    entry.set_name(StreamName{view.definition->name, id}.Path());
    entry.set_type(Record::Type_Name(record.type()));
    entry.set_offset(record.rows());
    entry.set_visible_rows(record.type() == Record::COMMITTED ? record.rows()
                                                              : record.revealed_rows());
    entry.set_finalized(record.finalized());
    entry.set_committed(record.type() == Record::PENDING && record.has_commit_time());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddStatus(const Catalog& catalog, std::string_view project_id,
                       ::sluice::v1::ServerStatus& status) {
  for (const std::string& id : catalog.ListProjects()) status.add_project_ids(id);
  for (const std::shared_ptr<Table>& table : catalog.TablesOf({std::string(project_id)})) {
    if (!table->definition()->holds_rows()) continue;
    // Pinning fails only for a table that has just been deleted.
    if (const auto view = table->Pin(); view.ok()) {
      RETURN_IF_ERROR(Summarize(*view, *status.add_tables()));
    }
  }
  return absl::OkStatus();
}

absl::Status InspectTable(Catalog& catalog, std::string_view path, TableStatus& status) {
  ASSIGN_OR_RETURN(const TableName name, TableName::ParsePath(path));
  if (name.decorator) return InvalidArgument("Name the table without a partition decorator.");
  ASSIGN_OR_RETURN(const PinnedTable pinned, PinCurrentTable(catalog, name));
  const View& view = pinned.view;
  if (!view.definition->holds_rows()) {
    return InvalidArgument(name.Id(), " is ",
                           view.definition->is_view() ? "a view" : "an external table",
                           ", which holds no rows.");
  }
  RETURN_IF_ERROR(Summarize(view, status));
  for (const Field& field : view.definition->fields) {
    TableStatus::Column& column = *status.add_columns();
    column.set_name(field.name);
    column.set_type(TypeName(field.type));
    column.set_required(field.mode == Mode::kRequired);
    column.set_repeated(field.repeated());
  }
  RETURN_IF_ERROR(AddPartitions(view, status));
  return AddStreams(view, catalog.environment().runtime.clock.Now(), status);
}

}  // namespace sluice::bigquery
