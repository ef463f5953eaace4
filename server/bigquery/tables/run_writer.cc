#include "server/bigquery/tables/run_writer.h"

#include <algorithm>

#include "server/bigquery/rows/arrow_util.h"
#include "server/common/status.h"
#include "server/values/civil.h"
#include "storage/bulk_writer.h"

namespace sluice::bigquery {
namespace {

// A smaller segment is one block: reading columns that nobody wants costs less than more look-ups.
constexpr int64_t kSmallestSplitSegment = 128 << 10;

absl::StatusOr<Chunk> Join(std::vector<Chunk> chunks) {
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

class SegmentWriter {
 public:
  SegmentWriter(storage::Store& store, keys::Key run_prefix, const Fields& fields, bool loaded)
      : writer_(store), run_prefix_(std::move(run_prefix)), fields_(fields), loaded_(loaded) {}

  absl::Status Write(const Chunk& all, std::span<const SortedRow> rows,
                     stored::Run::Segment& segment) {
    const bool as_loaded = loaded_ && std::ssize(rows) == all.size() &&
                           std::ranges::is_sorted(rows, {}, &SortedRow::index);
    std::vector<int64_t> indices;
    std::vector<int64_t> ordinals;
    std::vector<int64_t> times;
    for (const SortedRow& row : rows.first(as_loaded ? 0 : rows.size())) {
      indices.push_back(row.index);
      ordinals.push_back(row.ordinal);
      times.push_back(all.visible_times[row.index]);
    }
    ASSIGN_OR_RETURN(const Rows taken, as_loaded ? all.rows : Take(all.rows, std::move(indices)));

    std::vector<std::pair<uint32_t, std::string>> blocks;
    int64_t stored_bytes = 0;
    const auto encode = [&](const Field& field, const arrow::ArrayData& column) {
      std::string& block = blocks.emplace_back(field.id, "").second;
      const int64_t billed = AppendColumn(block, field, column);
      stored_bytes += std::ssize(block);
      return billed;
    };
    if (!as_loaded) encode(hidden::Ordinal(), *Int64Column(std::move(ordinals)));
    if (!loaded_) encode(hidden::VisibleTime(), *Int64Column(std::move(times)));
    for (int i = 0; i < std::ssize(fields_); ++i) {
      segment.set_billed_bytes(segment.billed_bytes() + encode(fields_[i], *taken->column_data(i)));
    }
    segment.set_partition(rows.front().partition);
    segment.set_rows(std::ssize(rows));
    segment.set_stored_bytes(stored_bytes);
    segment.set_split(stored_bytes >= kSmallestSplitSegment);

    std::string whole;
    for (auto& [id, block] : blocks) {
      if (!segment.split()) {
        whole += block;
      } else {
        RETURN_IF_ERROR(Put(segment, id, std::move(block)));
      }
    }
    return Put(segment, 0, std::move(whole));
  }

  absl::Status Flush() { return writer_.Flush(); }

 private:
  absl::Status Put(const stored::Run::Segment& segment, uint32_t column_id, std::string block) {
    if (block.empty()) return absl::OkStatus();
    return writer_.Put(run_prefix_.Number(segment.number()).Number(column_id), std::move(block));
  }

  storage::BulkWriter writer_;
  const keys::Key run_prefix_;
  const Fields& fields_;
  const bool loaded_;
};

}  // namespace

Partition PartitionOfRow(const Partitioning& partitioning, const arrow::ArraySpan& column,
                         int64_t row) {
  if (IsNullAt(column, row)) return kNullPartition;
  return partitioning.PartitionOf(PartitioningValue(partitioning.column->type, column, row));
}

absl::StatusOr<stored::Run> WriteSegments(storage::Store& store, const View& view, uint64_t run_id,
                                          std::vector<Chunk> chunks, absl::Time now, bool loaded) {
  stored::Run run;
  run.set_loaded(loaded);
  run.set_id(run_id);
  if (chunks.empty()) return run;
  const TableDefinition& table = *view.definition;
  ASSIGN_OR_RETURN(Chunk all, Join(std::move(chunks)));
  run.set_last_visible_time(std::ranges::max(all.visible_times));
  AssignPartitions(table.partitioning, all);
  std::string key_bytes;
  const std::vector<SortedRow> sorted = Sort(table.clustering, all, key_bytes);

  SegmentWriter writer(store, keys::Segments(view.table_id).Number(run_id), table.fields, loaded);
  for (auto begin = sorted.begin(), end = begin; begin != sorted.end(); begin = end) {
    end =
        std::ranges::upper_bound(begin, sorted.end(), begin->partition, {}, &SortedRow::partition);
    if (table.partitioning.ExpiryOf(begin->partition) <= now) continue;
    stored::Run::Segment& segment = *run.add_segments();
    segment.set_number(run.segments_size());
    RETURN_IF_ERROR(writer.Write(all, {begin, end}, segment));
  }
  RETURN_IF_ERROR(writer.Flush());
  return run;
}

}  // namespace sluice::bigquery
