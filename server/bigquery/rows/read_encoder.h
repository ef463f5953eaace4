#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "server/bigquery/rows/block.h"
#include "server/values/civil.h"
#include "server/values/decimal.h"

namespace sluice::bigquery {

// How much of a picosecond TIMESTAMP a read session shows. All of it takes a string.
enum class PicosAs { kMicros, kNanos, kText };

inline absl::StatusOr<int64_t> Coarsen(Picos time, PicosAs unit) {
  const Picos count = FloorDivide(time, unit == PicosAs::kNanos ? 1000 : kPicosPerMicro);
  if (count >= INT64_MIN && count <= INT64_MAX) return static_cast<int64_t>(count);
  return absl::OutOfRangeError(
      "A TIMESTAMP is outside the years that 64 bits of nanoseconds can hold.");
}

// A NUMERIC or BIGNUMERIC at the scale that its column declares, as exported files have it.
Decimal DecimalAtOwnScale(const Field& field, const arrow::ArraySpan& array, int64_t index);

// The serialized schema and rows of a read session, or of an exported file.
class ReadEncoder {
 public:
  enum class Compression { kNone, kLz4Frame, kZstd };

  static absl::StatusOr<std::unique_ptr<ReadEncoder>> ForArrow(Fields fields, PicosAs picos,
                                                               Compression compression);
  // Without `display_names`, a column whose name Avro does not allow is an error.
  static absl::StatusOr<std::unique_ptr<ReadEncoder>> ForAvro(Fields fields, PicosAs picos,
                                                              bool display_names);
  // Without `logical_types`, a DATE, TIME or DATETIME is text.
  static absl::StatusOr<std::unique_ptr<ReadEncoder>> ForAvroExport(Fields fields,
                                                                    bool logical_types);

  virtual ~ReadEncoder() = default;

  virtual const std::string& schema() const = 0;
  virtual absl::StatusOr<std::string> Encode(const Rows& rows) const = 0;
};

}  // namespace sluice::bigquery
