#include "server/bigquery/tables/placed_rows.h"

#include "server/bigquery/tables/scan.h"
#include "server/common/status.h"

namespace sluice::bigquery {

absl::StatusOr<std::map<Partition, PlacedRows>> CountPlacedRows(const View& view) {
  std::map<Partition, PlacedRows> placed;
  for (const stored::Progress::Placed& range : view.progress.placed_rows()) {
    const auto add = [&](Partition partition, int64_t rows) {
      PlacedRows& total = placed[partition];
      total.rows += rows;
      total.bytes += range.bytes() / (range.end() - range.begin()) * rows;
    };
    if (view.definition->partitioning.unit == Partitioning::Unit::kNone) {
      ASSIGN_OR_RETURN(const auto replaced, Replacements(view, range.begin(), range.end()));
      const int64_t rows = range.end() - range.begin() - std::ssize(replaced);
      if (rows > 0) add(kUnpartitioned, rows);
      continue;
    }
    Scan scan(view, {.from = {range.begin()}, .with_placement = true});
    while (scan.position().ordinal < range.end()) {
      ASSIGN_OR_RETURN(const Chunk chunk, scan.Next());
      for (int64_t row = 0; row < chunk.size() && chunk.ordinals[row] < range.end(); ++row)
        add(chunk.partitions[row], 1);
    }
  }
  return placed;
}

}  // namespace sluice::bigquery
