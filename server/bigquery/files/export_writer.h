#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <arrow/io/type_fwd.h>

#include "server/bigquery/rows/block.h"

namespace sluice::bigquery::files {

struct ExportFormat {
  enum class Kind { kCsv, kJson, kAvro, kParquet };
  enum class Compression { kNone, kGzip, kDeflate, kSnappy, kZstd };

  Kind kind = Kind::kCsv;
  Compression compression = Compression::kNone;  // One that `kind` has.
  bool header = false;
  std::string delimiter;
  bool avro_logical_types = false;
};

// Writes rows to one file, as BigQuery exports them.
class ExportWriter {
 public:
  using Stream = std::shared_ptr<arrow::io::OutputStream>;
  using Opened = absl::StatusOr<std::unique_ptr<ExportWriter>>;
  using Factory = std::function<Opened(Stream)>;

  // Refuses a column that the format cannot hold.
  static absl::StatusOr<Factory> For(const Fields& fields, const ExportFormat& format);

  virtual ~ExportWriter() = default;

  // `bytes` is roughly the size of `rows`.
  virtual absl::Status Write(const Rows& rows, int64_t bytes) = 0;
  virtual absl::Status Finish() = 0;

 protected:
  static absl::Status Written(const arrow::Status& status);

 private:
  static absl::StatusOr<Factory> ForParquet(const Fields& fields, const ExportFormat& format);
};

}  // namespace sluice::bigquery::files
