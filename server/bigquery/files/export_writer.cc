// CSV, JSON lines and Avro. Parquet is in export_parquet.cc.

#include "server/bigquery/files/export_writer.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <arrow/io/compressed.h>
#include <arrow/util/compression.h>

#include "server/bigquery/files/container.h"
#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/read_encoder.h"
#include "server/bigquery/rows/rest_encoder.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery::files {
namespace {

using Columns = std::vector<arrow::ArraySpan>;
using Compression = ExportFormat::Compression;

constexpr int kGzipLevel = 3;

bool IsText(Type type) {
  return type == Type::kString || type == Type::kJson || type == Type::kGeography;
}

// 2024-01-02 03:04:05.25 UTC
void AppendTimestamp(std::string& out, Picos time, int digits) {
  const size_t start = out.size();
  AppendIsoTimestamp(out, time, digits);
  out[out.find('T', start)] = ' ';
  out.resize(out.find_last_not_of("0Z") + 1);
  if (out.back() == '.') out.pop_back();
  out += " UTC";
}

// A value that is neither text nor a record.
void AppendPlain(std::string& out, const Field& field, const arrow::ArraySpan& array,
                 int64_t index) {
  switch (field.type) {
    case Type::kFloat64:
      return AppendDouble(out, ValueAt<double>(array, index));
    case Type::kTimestamp:
      return AppendTimestamp(out, Picos{ValueAt<int64_t>(array, index)} * kPicosPerMicro, 6);
    case Type::kPicoTimestamp:
      return AppendTimestamp(out, ValueAt<Picos>(array, index), 12);
    default:
      return AppendRestText(out, field, array, index, TimestampFormat::kIso8601);
  }
}

class TextWriter : public ExportWriter {
 public:
  TextWriter(Fields fields, Stream stream)
      : fields_(std::move(fields)), stream_(std::move(stream)) {}

  absl::Status Start(Compression compression) {
    if (compression == Compression::kGzip) {
      ASSIGN_OR_RETURN(codec_,
                       FromArrow(arrow::util::Codec::Create(arrow::Compression::GZIP, kGzipLevel)));
      ASSIGN_OR_RETURN(stream_, FromArrow(arrow::io::CompressedOutputStream::Make(
                                    codec_.get(), stream_, Pool())));
    }
    return Written(stream_->Write(Header()));
  }

  absl::Status Write(const Rows& rows, int64_t /*bytes*/) override {
    const Columns columns = Spans(rows);
    text_.clear();
    for (int64_t row = 0, count = rows->num_rows(); row < count; ++row) {
      AppendRow(text_, columns, row);
      text_ += '\n';
    }
    return Written(stream_->Write(text_));
  }

  absl::Status Finish() override { return Written(stream_->Close()); }

 protected:
  const Fields& fields() const { return fields_; }

 private:
  virtual std::string Header() const { return ""; }
  virtual void AppendRow(std::string& out, const Columns& columns, int64_t row) const = 0;

  const Fields fields_;
  std::unique_ptr<arrow::util::Codec> codec_;
  Stream stream_;
  std::string text_;
};

class CsvWriter final : public TextWriter {
 public:
  CsvWriter(Fields fields, Stream stream, const ExportFormat& format)
      : TextWriter(std::move(fields), std::move(stream)),
        header_(format.header),
        delimiter_(format.delimiter) {}

 private:
  std::string Header() const override {
    std::string line;
    if (!header_) return line;
    for (const Field& field : fields()) {
      if (!line.empty()) line += delimiter_;
      AppendCell(line, field.name);
    }
    return line + '\n';
  }

  void AppendRow(std::string& out, const Columns& columns, int64_t row) const override {
    std::string plain;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (i > 0) out += delimiter_;
      if (IsNullAt(columns[i], row)) continue;
      if (IsText(fields()[i].type)) {
        AppendCell(out, StringAt(columns[i], row));
      } else {
        plain.clear();
        AppendPlain(plain, fields()[i], columns[i], row);
        AppendCell(out, plain);
      }
    }
  }

  // Quotes tell empty text from NULL.
  void AppendCell(std::string& out, std::string_view text) const {
    const auto special = [](char c) { return c == '"' || c == '\n' || c == '\r'; };
    if (text.empty() || std::ranges::any_of(text, special) || absl::StrContains(text, delimiter_)) {
      absl::StrAppend(&out, "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
    } else {
      out += text;
    }
  }

  const bool header_;
  const std::string delimiter_;
};

class JsonWriter final : public TextWriter {
 public:
  using TextWriter::TextWriter;

 private:
  void AppendRow(std::string& out, const Columns& columns, int64_t row) const override {
    const size_t start = out.size();
    AppendObject(out, fields(), columns, row);
    // BigQuery escapes these, which only a string can hold.
    const auto markup = [](char c) { return c == '<' || c == '>' || c == '&'; };
    const std::string_view line = std::string_view(out).substr(start);
    if (std::ranges::none_of(line, markup)) return;
    out.replace(start, line.size(),
                absl::StrReplaceAll(line, {{"<", "\\u003c"}, {">", "\\u003e"}, {"&", "\\u0026"}}));
  }

  static void AppendObject(std::string& out, const Fields& fields, const Columns& columns,
                           int64_t index) {
    out += '{';
    bool first = true;
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& field = fields[i];
      if (!field.repeated() && IsNullAt(columns[i], index)) continue;
      out += std::exchange(first, false) ? "\"" : ",\"";
      AppendJsonEscaped(out, field.name);
      out += "\":";
      if (!field.repeated()) {
        AppendValue(out, field, columns[i], index);
        continue;
      }
      out += '[';
      const auto [begin, end] = BoundsAt(columns[i], index);
      for (int64_t at = begin; at < end; ++at) {
        if (at > begin) out += ',';
        AppendValue(out, field, columns[i].child_data[0], at);
      }
      out += ']';
    }
    out += '}';
  }

  static void AppendValue(std::string& out, const Field& field, const arrow::ArraySpan& array,
                          int64_t index) {
    if (field.nested())
      return AppendObject(out, field.fields, array.child_data, array.offset + index);
    if (field.type == Type::kJson) {
      out += StringAt(array, index);
      return;
    }
    const bool bare = field.type == Type::kBool || (field.type == Type::kFloat64 &&
                                                    std::isfinite(ValueAt<double>(array, index)));
    if (!bare) out += '"';
    if (IsText(field.type)) {
      AppendJsonEscaped(out, StringAt(array, index));
    } else {
      AppendPlain(out, field, array, index);
    }
    if (!bare) out += '"';
  }
};

class AvroWriter final : public ExportWriter {
 public:
  AvroWriter(std::shared_ptr<const ReadEncoder> encoder, Stream stream, ContainerWriter container)
      : encoder_(std::move(encoder)),
        stream_(std::move(stream)),
        container_(std::move(container)) {}

  absl::Status Write(const Rows& rows, int64_t /*bytes*/) override {
    ASSIGN_OR_RETURN(const std::string datums, encoder_->Encode(rows));
    return container_.WriteBlock(rows->num_rows(), datums);
  }

  absl::Status Finish() override { return Written(stream_->Close()); }

 private:
  const std::shared_ptr<const ReadEncoder> encoder_;
  const Stream stream_;
  ContainerWriter container_;
};

absl::StatusOr<ExportWriter::Factory> ForAvro(const Fields& fields, const ExportFormat& format) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const ReadEncoder> encoder,
                   ReadEncoder::ForAvroExport(fields, format.avro_logical_types));
  const AvroCodec codec = format.compression == Compression::kDeflate  ? AvroCodec::kDeflate
                          : format.compression == Compression::kSnappy ? AvroCodec::kSnappy
                                                                       : AvroCodec::kNull;
  return [encoder, codec](const ExportWriter::Stream& stream) -> ExportWriter::Opened {
    ASSIGN_OR_RETURN(auto container, ContainerWriter::Open(*stream, encoder->schema(), codec));
    return std::make_unique<AvroWriter>(encoder, stream, std::move(container));
  };
}

}  // namespace

absl::Status ExportWriter::Written(const arrow::Status& status) {
  return status.ok() ? absl::OkStatus() : InvalidArgument("Failed to export: ", status.ToString());
}

absl::StatusOr<ExportWriter::Factory> ExportWriter::For(const Fields& fields,
                                                        const ExportFormat& format) {
  using enum ExportFormat::Kind;
  if (format.kind == kAvro) return ForAvro(fields, format);
  if (format.kind == kParquet) return ForParquet(fields, format);
  for (const Field& field : fields) {
    if (format.kind == kCsv && (field.repeated() || field.type == Type::kStruct))
      return InvalidArgument("Operation cannot be performed on a nested schema. Field: ",
                             field.name);
  }
  return [fields, format](Stream stream) -> Opened {
    std::unique_ptr<TextWriter> writer;
    if (format.kind == kCsv) {
      writer = std::make_unique<CsvWriter>(fields, std::move(stream), format);
    } else {
      writer = std::make_unique<JsonWriter>(fields, std::move(stream));
    }
    RETURN_IF_ERROR(writer->Start(format.compression));
    return writer;
  };
}

}  // namespace sluice::bigquery::files
