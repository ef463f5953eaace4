#include "server/bigquery/tables/run_writer.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include <arrow/buffer.h>
#include <arrow/type.h>
#include <malloc.h>

#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/row_batch.h"
#include "server/common/status.h"
#include "server/values/civil.h"
#include "storage/bulk_writer.h"

namespace sluice::bigquery {
namespace {

// A smaller segment is one block: reading columns that nobody wants costs less than more look-ups.
constexpr int64_t kSmallestSplitSegment = 128 << 10;

absl::StatusOr<Chunk> Join(std::vector<Chunk> chunks) {
  if (chunks.size() == 1) return std::move(chunks.front());
  Chunk all;
  std::vector<Rows> parts;
  for (Chunk& chunk : chunks) {
    parts.push_back(std::move(chunk.rows));
    for (const auto values : {&Chunk::ordinals, &Chunk::visible_times, &Chunk::partitions}) {
      (all.*values).insert((all.*values).end(), (chunk.*values).begin(), (chunk.*values).end());
    }
  }
  ASSIGN_OR_RETURN(all.rows, Concatenate(parts));
  return all;
}

arrow::ArraySpan ColumnOf(const Chunk& chunk, const Field& field) {
  return *chunk.rows->column_data(chunk.rows->schema()->GetFieldIndex(field.name));
}

int64_t PartitioningValue(Type type, const arrow::ArraySpan& column, int64_t row) {
  if (type == Type::kDate) return ValueAt<int32_t>(column, row) * kMicrosPerDay;
  if (type != Type::kPicoTimestamp) return ValueAt<int64_t>(column, row);
  return static_cast<int64_t>(FloorDivide(ValueAt<Picos>(column, row), kPicosPerMicro));
}

void AssignPartitions(const Partitioning& partitioning, Chunk& all) {
  const arrow::ArraySpan column =
      partitioning.column ? ColumnOf(all, *partitioning.column) : arrow::ArraySpan();
  for (int64_t row = 0; row < all.size(); ++row) {
    Partition& partition = all.partitions[row];
    if (partition != kUnpartitioned) continue;
    partition = partitioning.column ? PartitionOfRow(partitioning, column, row)
                                    : partitioning.PartitionOf(all.visible_times[row]);
  }
}

struct SortedRow {
  Partition partition;
  std::string_view clustering_key;
  int64_t ordinal;
  int64_t index;

  auto operator<=>(const SortedRow&) const = default;
};

// `key_bytes` receives what the rows' keys point into.
std::vector<SortedRow> Sort(const Fields& clustering, const Chunk& all, std::string& key_bytes) {
  std::vector<arrow::ArraySpan> columns;
  for (const Field& field : clustering) columns.push_back(ColumnOf(all, field));
  std::vector<size_t> key_ends = {0};
  for (int64_t row = 0; row < all.size(); ++row) {
    for (size_t i = 0; i < columns.size(); ++i)
      AppendSortKey(key_bytes, clustering[i], columns[i], row);
    key_ends.push_back(key_bytes.size());
  }
  std::vector<SortedRow> sorted;
  sorted.reserve(all.size());
  for (int64_t row = 0; row < all.size(); ++row) {
    const auto key =
        std::string_view(key_bytes).substr(key_ends[row], key_ends[row + 1] - key_ends[row]);
    sorted.push_back({all.partitions[row], key, all.ordinals[row], row});
  }
  if (!std::ranges::is_sorted(sorted)) std::ranges::sort(sorted);
  return sorted;
}

// The large buffers of runs pass between threads, and the allocator spreads them over ever more
// pages. In a long stretch of such work, this has it give back those that are free.
void MaybeTrimMemory(size_t bytes_written) {
  constexpr size_t kBytesPerTrim = 256 << 20;
  static std::atomic<size_t> total = 0;
  if (total.fetch_add(bytes_written) % kBytesPerTrim + bytes_written >= kBytesPerTrim)
    malloc_trim(0);
}

class RunWriter {
 public:
  RunWriter(storage::Store& store, const View& view, uint64_t run_id, bool loaded, absl::Time now)
      : writer_(store),
        table_(*view.definition),
        prefix_(keys::Segments(view.table_id).Number(run_id)),
        now_(now) {
    run_.set_id(run_id);
    run_.set_loaded(loaded);
  }

  absl::Status AddSorted(Chunk all) {
    std::string key_bytes;
    const std::vector<SortedRow> sorted = Sort(table_.clustering, all, key_bytes);
    std::vector<int64_t> indices;
    std::vector<int64_t> ordinals;
    std::vector<int64_t> times;
    for (const SortedRow& row : sorted) {
      indices.push_back(row.index);
      ordinals.push_back(row.ordinal);
      if (!run_.loaded()) times.push_back(all.visible_times[row.index]);
    }
    const bool in_order = std::ranges::is_sorted(indices);
    if (!in_order) {
      ASSIGN_OR_RETURN(all.rows, Take(all.rows, std::move(indices)));
    }
    const std::vector<arrow::ArraySpan> columns = Spans(all.rows);
    const auto ordinal_column = Int64Column(std::move(ordinals));
    const auto time_column = Int64Column(std::move(times));
    const arrow::ArraySpan ordinal_span(*ordinal_column);
    const arrow::ArraySpan time_span(*time_column);

    std::string block;
    for (auto begin = sorted.begin(), end = begin; begin != sorted.end(); begin = end) {
      end = std::ranges::upper_bound(begin, sorted.end(), begin->partition, {},
                                     &SortedRow::partition);
      const int64_t first = begin - sorted.begin();
      const int64_t rows = end - begin;
      block.clear();
      if (!run_.loaded() || !in_order || rows < all.size())
        AppendColumn(block, hidden::Ordinal(), ordinal_span, first, rows);
      if (!run_.loaded()) AppendColumn(block, hidden::VisibleTime(), time_span, first, rows);
      int64_t billed = 0;
      for (size_t i = 0; i < columns.size(); ++i)
        billed += AppendColumn(block, table_.fields[i], columns[i], first, rows);
      RETURN_IF_ERROR(AddSegment(begin->partition, rows, block, billed));
    }
    return absl::OkStatus();
  }

  absl::Status AddSegment(Partition partition, int64_t rows, std::string_view block,
                          int64_t billed_bytes) {
    if (table_.partitioning.ExpiryOf(partition) <= now_) return absl::OkStatus();
    stored::Run::Segment& segment = *run_.add_segments();
    segment.set_number(run_.segments_size());
    segment.set_partition(partition);
    segment.set_rows(rows);
    segment.set_billed_bytes(billed_bytes);
    segment.set_stored_bytes(std::ssize(block));
    segment.set_split(std::ssize(block) >= kSmallestSplitSegment);
    if (block.empty()) return absl::OkStatus();
    MaybeTrimMemory(block.size());
    const keys::Key key = prefix_.Number(segment.number());
    if (!segment.split()) return writer_.Put(key.Number(0), std::string(block));
    while (!block.empty()) {
      const auto [id, column] = TakeColumn(block);
      RETURN_IF_ERROR(writer_.PutBorrowed(key.Number(id), column));
    }
    return writer_.Flush();
  }

  absl::StatusOr<stored::Run> Finish() {
    RETURN_IF_ERROR(writer_.Flush());
    return std::move(run_);
  }

 private:
  storage::BulkWriter writer_;
  const TableDefinition& table_;
  const keys::Key prefix_;
  const absl::Time now_;
  stored::Run run_;
};

}  // namespace

Partition PartitionOfRow(const Partitioning& partitioning, const arrow::ArraySpan& column,
                         int64_t row) {
  if (IsNullAt(column, row)) return kNullPartition;
  return partitioning.PartitionOf(PartitioningValue(partitioning.column->type, column, row));
}

absl::StatusOr<stored::Run> WriteSegments(storage::Store& store, const View& view, uint64_t run_id,
                                          std::vector<Chunk> chunks, absl::Time now) {
  RunWriter writer(store, view, run_id, false, now);
  if (chunks.empty()) return writer.Finish();
  ASSIGN_OR_RETURN(Chunk all, Join(std::move(chunks)));
  const int64_t last_visible_time = std::ranges::max(all.visible_times);
  AssignPartitions(view.definition->partitioning, all);
  RETURN_IF_ERROR(writer.AddSorted(std::move(all)));
  ASSIGN_OR_RETURN(stored::Run run, writer.Finish());
  run.set_last_visible_time(last_visible_time);
  return run;
}

absl::StatusOr<stored::Run> WriteLoadedSegments(storage::Store& store, const View& view,
                                                uint64_t run_id, NewRows rows, Partition partition,
                                                absl::Time now) {
  const TableDefinition& table = *view.definition;
  RunWriter writer(store, view, run_id, true, now);
  if (!table.partitioning.column && table.clustering.empty()) {
    RETURN_IF_ERROR(writer.AddSegment(partition, rows.count, rows.block, rows.billed_bytes));
    return writer.Finish();
  }
  const auto schema = ArrowSchema(table.fields);
  const auto block = arrow::Buffer::FromString(std::move(rows.block));
  ASSIGN_OR_RETURN(auto columns,
                   ReadColumns({&block, 1}, table.fields, schema->fields(), rows.count));
  Chunk all{arrow::RecordBatch::Make(schema, rows.count, std::move(columns))};
  all.ordinals.resize(rows.count);
  std::iota(all.ordinals.begin(), all.ordinals.end(), 0);
  all.partitions.resize(rows.count, table.partitioning.column ? kUnpartitioned : partition);
  if (table.partitioning.column) AssignPartitions(table.partitioning, all);
  RETURN_IF_ERROR(writer.AddSorted(std::move(all)));
  return writer.Finish();
}

}  // namespace sluice::bigquery
