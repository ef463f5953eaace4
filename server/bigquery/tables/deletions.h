#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "server/bigquery/tables/scan.h"

// The rows that DML has deleted and maintenance has not yet erased. They are kept as bitmaps,
// because a record for each would leave as many tombstones for every later scan to step over.
//   Replaced(table) 2^63 page -> a bit for each of the page's 8192 ordinals
namespace sluice::bigquery {

// Stands for DML in Replacement::by.
inline constexpr int64_t kByDml = -1;

// Adds the deleted rows from `begin` up to `end` to `found`, which stays in order.
absl::Status AddDeletions(const View& view, int64_t begin, int64_t end,
                          std::vector<Replacement>& found);

// Some rows, in the form in which they are stored. Building it needs no lock.
class RowMask {
 public:
  void Add(int64_t row);
  // Sets or clears the rows' bits. The caller holds a transaction on the table, and calls this
  // once.
  absl::Status Stage(const Table& table, bool deleted, storage::Batch& batch) const;

 private:
  absl::flat_hash_map<int64_t, std::string> bits_by_page_;
};

}  // namespace sluice::bigquery
