#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "server/common/avro/schema.h"

namespace arrow::io {
class InputStream;
class OutputStream;
}  // namespace arrow::io

// Avro's object container files.
//   file  := 'Obj' 1 metadata:map<bytes> sync:16 block*
//   block := count:long size:long datums sync:16        (the codec compresses `datums`)
namespace sluice::bigquery::files {

enum class AvroCodec { kNull, kDeflate, kSnappy, kZstandard };

// Holds one block at a time. A damaged or oversized file is INVALID_ARGUMENT.
class ContainerReader {
 public:
  // Bounds the header and each block, before and after decompression. A row may have 100 MB.
  static constexpr size_t kMaxBlockBytes = 128 << 20;

  struct Block {
    int64_t count;
    std::string_view datums;  // For an avro::DatumReader. It lasts until the next call of Next.
  };

  static absl::StatusOr<ContainerReader> Open(std::shared_ptr<arrow::io::InputStream> input);

  const avro::Schema& schema() const { return schema_; }
  const std::string& schema_json() const { return schema_json_; }
  // Nothing at the end of the file.
  absl::StatusOr<std::optional<Block>> Next();

 private:
  ContainerReader() = default;

  absl::Status ReadHeader();
  // Buffers `size` unread bytes, or all that the file still has.
  absl::Status Fill(size_t size);
  absl::StatusOr<std::string_view> Take(int64_t size);
  absl::StatusOr<std::string_view> TakeSized();
  absl::StatusOr<int64_t> TakeLong();

  std::shared_ptr<arrow::io::InputStream> input_;
  std::string buffer_;
  size_t consumed_ = 0;  // Of `buffer_`.
  std::string schema_json_;
  avro::Schema schema_;
  AvroCodec codec_ = AvroCodec::kNull;
  std::string sync_;
  std::string decompressed_;
};

class ContainerWriter {
 public:
  // Writes the header. `output` must outlive the writer.
  static absl::StatusOr<ContainerWriter> Open(arrow::io::OutputStream& output,
                                              std::string_view schema_json, AvroCodec codec);

  // Writes `count` datums in the binary encoding as one block.
  absl::Status WriteBlock(int64_t count, std::string_view datums);

 private:
  ContainerWriter(arrow::io::OutputStream& output, AvroCodec codec)
      : output_(&output), codec_(codec) {}

  absl::Status WriteWithSync(std::string bytes);

  arrow::io::OutputStream* output_;
  AvroCodec codec_;
  std::string sync_;
};

}  // namespace sluice::bigquery::files
