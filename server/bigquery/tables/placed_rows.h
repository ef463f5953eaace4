#pragma once

#include <cstdint>
#include <map>

#include <absl/status/statusor.h>

#include "server/bigquery/tables/view.h"

namespace sluice::bigquery {

struct PlacedRows {
  int64_t rows = 0;
  int64_t bytes = 0;  // An estimate.
};

// The rows that statements have added and that wait behind streamed ones, by partition.
absl::StatusOr<std::map<Partition, PlacedRows>> CountPlacedRows(const View& view);

}  // namespace sluice::bigquery
