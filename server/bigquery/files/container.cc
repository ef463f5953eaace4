#include "server/bigquery/files/container.h"

#include <algorithm>
#include <array>

#include <absl/random/random.h>
#include <arrow/io/interfaces.h>
#include <arrow/result.h>
#include <arrow/util/compression.h>
#include <zlib.h>

#include "server/common/avro/encoder.h"
#include "server/common/fault.h"
#include "server/common/status.h"

namespace sluice::bigquery::files {
namespace {

constexpr std::string_view kMagic = "Obj\x01";
constexpr size_t kSyncBytes = 16;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kReadBytes = 256 << 10;
constexpr size_t kMaxBytes = ContainerReader::kMaxBlockBytes;
constexpr std::array<std::string_view, 4> kCodecNames = {"null", "deflate", "snappy", "zstandard"};

template <typename Value>
absl::StatusOr<Value> Check(arrow::Result<Value> result) {
  if (result.ok()) return std::move(result).ValueUnsafe();
  return InvalidArgument("Avro file: ", Shorten(result.status().message()));
}

absl::Status Damaged(std::string_view cause) {
  return InvalidArgument("The Avro file is damaged: ", cause, ".");
}

absl::Status TooLarge() {
  return InvalidArgument("The Avro file has a header or block of more than ", kMaxBytes >> 20,
                         " MiB.");
}

const uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}
uint8_t* BytesOf(std::string& text) { return reinterpret_cast<uint8_t*>(text.data()); }

absl::StatusOr<std::unique_ptr<arrow::util::Codec>> MakeCodec(AvroCodec codec) {
  using arrow::util::Codec;
  if (codec == AvroCodec::kSnappy) return Check(Codec::Create(arrow::Compression::SNAPPY));
  if (codec == AvroCodec::kZstandard) return Check(Codec::Create(arrow::Compression::ZSTD));
  arrow::util::GZipCodecOptions options;
  options.gzip_format = arrow::util::GZipFormat::DEFLATE;
  options.compression_level = 1;
  return Check(Codec::Create(arrow::Compression::GZIP, options));
}

// What follows a snappy block: the big-endian CRC-32 of its datums.
std::string Checksum(std::string_view datums) {
  const uLong crc = crc32_z(0, BytesOf(datums), datums.size());
  return {static_cast<char>(crc >> 24), static_cast<char>(crc >> 16), static_cast<char>(crc >> 8),
          static_cast<char>(crc)};
}

// Snappy's data starts with the size of the original.
absl::Status Unsnap(arrow::util::Codec& codec, std::string_view data, std::string& out) {
  uint64_t size = 0;
  if (data.size() < kChecksumBytes || !wire::Reader(data).Varint(size))
    return Damaged("a block is cut short");
  if (size > kMaxBytes) return TooLarge();
  out.resize(size);
  RETURN_IF_ERROR(Check(codec.Decompress(std::ssize(data) - int64_t{kChecksumBytes}, BytesOf(data),
                                         std::ssize(out), BytesOf(out)))
                      .status());
  return data.ends_with(Checksum(out)) ? absl::OkStatus() : Damaged("a block's checksum is wrong");
}

absl::Status Inflate(arrow::util::Codec& codec, std::string_view data, std::string& out) {
  ASSIGN_OR_RETURN(const auto decompressor, Check(codec.MakeDecompressor()));
  out.clear();
  size_t size = 0;
  while (!decompressor->IsFinished()) {
    if (size == out.size()) out.resize(std::min(2 * (size + data.size()) + 1024, kMaxBytes + 1));
    ASSIGN_OR_RETURN(const auto step,
                     Check(decompressor->Decompress(std::ssize(data), BytesOf(data),
                                                    static_cast<int64_t>(out.size() - size),
                                                    BytesOf(out) + size)));
    if (step.bytes_read + step.bytes_written == 0 && !decompressor->IsFinished())
      return Damaged("a block is cut short");
    data.remove_prefix(step.bytes_read);
    size += step.bytes_written;
    if (size > kMaxBytes) return TooLarge();
  }
  out.resize(size);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ContainerReader> ContainerReader::Open(
    std::shared_ptr<arrow::io::InputStream> input) {
  ContainerReader reader;
  reader.input_ = std::move(input);
  RETURN_IF_ERROR(reader.ReadHeader());
  return reader;
}

absl::Status ContainerReader::ReadHeader() {
  RETURN_IF_ERROR(Fill(kMagic.size()));
  if (!buffer_.starts_with(kMagic))
    return InvalidArgument("The file is not an Avro container file: it does not start with Obj.");
  consumed_ = kMagic.size();
  std::string codec(kCodecNames[0]);
  while (true) {
    ASSIGN_OR_RETURN(int64_t count, TakeLong());
    if (count == 0) break;
    if (count < 0) RETURN_IF_ERROR(TakeLong().status());
    for (; count != 0; count += count < 0 ? 1 : -1) {
      ASSIGN_OR_RETURN(const std::string_view key, TakeSized());
      std::string* const wanted = key == "avro.schema"  ? &schema_json_
                                  : key == "avro.codec" ? &codec
                                                        : nullptr;
      ASSIGN_OR_RETURN(const std::string_view value, TakeSized());
      if (wanted != nullptr) *wanted = value;
    }
  }
  ASSIGN_OR_RETURN(sync_, Take(kSyncBytes));
  const auto* const known = std::ranges::find(kCodecNames, codec);
  if (known == kCodecNames.end()) {
    return InvalidArgument("The Avro file has the codec ", Quote(codec),
                           ", which is not null, deflate, snappy or zstandard.");
  }
  codec_ = static_cast<AvroCodec>(known - kCodecNames.begin());
  auto schema = avro::Schema::Parse(schema_json_);
  if (!schema.ok())
    return InvalidArgument("The Avro file's schema is invalid: ", schema.status().message());
  schema_ = *std::move(schema);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<ContainerReader::Block>> ContainerReader::Next() {
  RETURN_IF_ERROR(Fill(1));
  if (consumed_ == buffer_.size()) return std::nullopt;
  ASSIGN_OR_RETURN(const int64_t count, TakeLong());
  ASSIGN_OR_RETURN(const int64_t size, TakeLong());
  if (count < 0 || size < 0) return Damaged("a block has a negative count or size");
  if (size > int64_t{kMaxBytes}) return TooLarge();
  ASSIGN_OR_RETURN(std::string_view data, Take(size + int64_t{kSyncBytes}));
  if (!data.ends_with(sync_)) return Damaged("a block does not end with the sync marker");
  data.remove_suffix(kSyncBytes);
  if (codec_ == AvroCodec::kNull) return Block{count, data};
  ASSIGN_OR_RETURN(const auto codec, MakeCodec(codec_));
  RETURN_IF_ERROR((codec_ == AvroCodec::kSnappy ? Unsnap : Inflate)(*codec, data, decompressed_));
  return Block{count, decompressed_};
}

absl::Status ContainerReader::Fill(size_t size) {
  if (buffer_.size() - consumed_ >= size) return absl::OkStatus();
  buffer_.erase(0, std::exchange(consumed_, 0));
  for (int64_t read = 1; read > 0 && buffer_.size() < size;) {
    const size_t held = buffer_.size();
    buffer_.resize(held + kReadBytes);
    ASSIGN_OR_RETURN(read, Check(input_->Read(kReadBytes, buffer_.data() + held)));
    buffer_.resize(held + read);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> ContainerReader::Take(int64_t size) {
  RETURN_IF_ERROR(Fill(size));
  const std::string_view bytes = std::string_view(buffer_).substr(consumed_, size);
  if (std::ssize(bytes) < size) return Damaged("it ends too soon");
  consumed_ += size;
  return bytes;
}

absl::StatusOr<std::string_view> ContainerReader::TakeSized() {
  ASSIGN_OR_RETURN(const int64_t size, TakeLong());
  if (size < 0) return Damaged("its header has a negative length");
  if (size > int64_t{kMaxBytes}) return TooLarge();
  return Take(size);
}

absl::StatusOr<int64_t> ContainerReader::TakeLong() {
  RETURN_IF_ERROR(Fill(10));
  wire::Reader reader(std::string_view(buffer_).substr(consumed_));
  uint64_t zigzag = 0;
  if (!reader.Varint(zigzag)) return Damaged("it ends too soon, or a number is too long");
  consumed_ = buffer_.size() - reader.rest().size();
  return std::bit_cast<int64_t>((zigzag >> 1) ^ -(zigzag & 1));
}

absl::StatusOr<ContainerWriter> ContainerWriter::Open(arrow::io::OutputStream& output,
                                                      std::string_view schema_json,
                                                      AvroCodec codec) {
  ContainerWriter writer(output, codec);
  absl::BitGen random;
  while (writer.sync_.size() < kSyncBytes)
    writer.sync_.push_back(static_cast<char>(absl::Uniform<uint8_t>(random)));
  std::string header(kMagic);
  avro::AppendLong(header, 2);
  avro::AppendBytes(header, "avro.schema");
  avro::AppendBytes(header, schema_json);
  avro::AppendBytes(header, "avro.codec");
  avro::AppendBytes(header, kCodecNames.at(static_cast<size_t>(codec)));
  avro::AppendLong(header, 0);
  RETURN_IF_ERROR(writer.WriteWithSync(std::move(header)));
  return writer;
}

absl::Status ContainerWriter::WriteBlock(int64_t count, std::string_view datums) {
  std::string compressed;
  if (codec_ != AvroCodec::kNull) {
    ASSIGN_OR_RETURN(const auto codec, MakeCodec(codec_));
    compressed.resize(codec->MaxCompressedLen(std::ssize(datums), BytesOf(datums)));
    ASSIGN_OR_RETURN(const int64_t size,
                     Check(codec->Compress(std::ssize(datums), BytesOf(datums),
                                           std::ssize(compressed), BytesOf(compressed))));
    compressed.resize(size);
    if (codec_ == AvroCodec::kSnappy) compressed += Checksum(datums);
    datums = compressed;
  }
  std::string block;
  avro::AppendLong(block, count);
  avro::AppendBytes(block, datums);
  return WriteWithSync(std::move(block));
}

absl::Status ContainerWriter::WriteWithSync(std::string bytes) {
  const arrow::Status written = output_->Write(bytes += sync_);
  return written.ok() ? absl::OkStatus() : InvalidArgument(written.ToString());
}

}  // namespace sluice::bigquery::files
