#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/rows/row_batch.h"
#include "server/bigquery/tables/table.h"
#include "server/common/errand.h"
#include "storage/bulk_writer.h"

namespace sluice::bigquery {

// Any number of rows on their way into a table, past its streaming buffer. They are stored as runs
// that nothing refers to, and one small write then makes them all visible. Without that write,
// they are erased.
class BulkLoad {
 public:
  enum class Disposition { kAppend, kReplace, kOnlyIfEmpty };

  // `definition` is the one that the table will have after Commit. With a `partition`, the rows
  // must belong there, and the disposition is about that partition alone.
  BulkLoad(std::shared_ptr<Table> table, std::shared_ptr<const TableDefinition> definition,
           std::optional<Partition> partition);
  BulkLoad(const BulkLoad&) = delete;

  // Takes a run's worth of rows, and stores them while the caller makes the next.
  absl::Status Add(NewRows rows);
  // Waits until all rows are stored. Returns their size as BigQuery would bill it.
  absl::StatusOr<int64_t> Finish();
  // Follows Finish, and writes `batch` too. ABORTED means that the table's schema has changed.
  absl::Status Commit(Disposition disposition, storage::Batch& batch);

 private:
  absl::Status Store(NewRows rows);

  const std::shared_ptr<Table> table_;
  const uint64_t schema_version_;
  const View view_;
  const std::optional<Partition> partition_;
  const absl::Time started_;
  storage::Provisional segments_;
  std::vector<stored::Run> runs_;  // Each begins at 0.
  std::set<Partition> partitions_;
  std::optional<Errand<absl::Status>> storing_;  // Last, because it uses the others.
};

}  // namespace sluice::bigquery
