#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include <sluice/stored/bigquery.pb.h>

#include "server/bigquery/schema/definition.h"
#include "server/bigquery/tables/keys.h"
#include "storage/store.h"

namespace sluice::bigquery {

// A table's rows at one moment. While it lasts, nothing that it shows leaves the disk.
struct View {
  std::shared_ptr<const storage::Reader> store;
  uint64_t table_id = 0;
  std::shared_ptr<const TableDefinition> definition;
  stored::Progress progress;
  // Rows and changes from this ordinal on do not count. Lowering it looks into the past.
  int64_t end = 0;
  int64_t buffer_bytes = 0;
  absl::Time oldest_buffered;
  // Whether the view is of a past epoch, whose runs and replaced rows are listed in a copy.
  bool from_old_manifest = false;

  keys::Key OldManifest() const { return keys::OldManifests(table_id).Number(progress.epoch()); }
  keys::Key Runs() const {
    return from_old_manifest ? OldManifest().Number(0) : keys::Runs(table_id);
  }
  keys::Key Replaced() const {
    return from_old_manifest ? OldManifest().Number(1) : keys::Replaced(table_id);
  }

  // Whether a statement added the buffered row, which then counts as being in its partition.
  bool IsPlaced(int64_t ordinal) const {
    const auto& ranges = progress.placed_rows();
    const auto range =
        std::ranges::upper_bound(ranges, ordinal, {}, &stored::Progress::Placed::end);
    return range != ranges.end() && range->begin() <= ordinal;
  }
  // Those in the streaming buffer, with any that have been replaced.
  int64_t StreamedRows() const {
    int64_t rows = end - progress.extracted_end();
    for (const auto& range : progress.placed_rows()) rows -= range.end() - range.begin();
    return rows;
  }
};

}  // namespace sluice::bigquery
