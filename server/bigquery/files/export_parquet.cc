#include <arrow/buffer.h>
#include <arrow/type.h>
#include <parquet/arrow/writer.h>

#include "server/bigquery/files/export_writer.h"
#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/read_encoder.h"
#include "server/common/status.h"
#include "server/values/civil.h"

namespace sluice::bigquery::files {
namespace {

using ArrayData = std::shared_ptr<arrow::ArrayData>;

// A row group is held in memory until it is complete.
constexpr int64_t kRowGroupBytes = 32 << 20;

absl::StatusOr<arrow::FieldVector> FieldsInFile(const Fields& fields);

absl::StatusOr<std::shared_ptr<arrow::DataType>> TypeInFile(const Field& field) {
  switch (field.type) {
    case Type::kJson:
    case Type::kInterval:
    case Type::kRange:
      return InvalidArgument("Type ", TypeName(field.type),
                             " is not supported for Parquet exports. Field: ", field.name);
    case Type::kStruct: {
      ASSIGN_OR_RETURN(const auto members, FieldsInFile(field.fields));
      return arrow::struct_(members);
    }
    case Type::kTimestamp:
    case Type::kPicoTimestamp:
      return arrow::timestamp(arrow::TimeUnit::MICRO);  // BigQuery does not mark it as UTC.
    case Type::kNumeric:
      if (field.precision > 0) return arrow::decimal128(field.precision, field.scale);
      break;
    case Type::kBigNumeric:
      if (field.precision > 0) return arrow::decimal256(field.precision, field.scale);
      break;
    default:
      break;
  }
  return ArrowType({.type = field.type});
}

absl::StatusOr<arrow::FieldVector> FieldsInFile(const Fields& fields) {
  arrow::FieldVector shown;
  for (const Field& field : fields) {
    ASSIGN_OR_RETURN(auto type, TypeInFile(field));
    if (field.repeated()) type = arrow::list(arrow::field("element", type, false));
    shown.push_back(arrow::field(field.name, type, field.mode == Mode::kNullable));
  }
  return shown;
}

// The values of a column that the file holds in another unit than the table does.
std::shared_ptr<arrow::Buffer> InFileUnit(const Field& field, const arrow::ArraySpan& array,
                                          int width) {
  std::string values((array.offset + array.length) * width, '\0');
  for (int64_t i = 0; i < array.length; ++i) {
    char* const slot = values.data() + (array.offset + i) * width;
    if (field.type == Type::kPicoTimestamp) {
      const auto micros =
          static_cast<int64_t>(FloorDivide(ValueAt<Picos>(array, i), kPicosPerMicro));
      std::memcpy(slot, &micros, width);
    } else {
      std::memcpy(slot, DecimalAtOwnScale(field, array, i).data(), width);
    }
  }
  return arrow::Buffer::FromString(std::move(values));
}

ArrayData InFile(const Field& field, const arrow::Field& shown, const ArrayData& stored) {
  ArrayData array = stored->Copy();
  array->type = shown.type();
  if (!shown.nullable()) {
    // Under a NULL record even a REQUIRED field is stored as NULL, which Parquet would refuse.
    array->buffers[0] = nullptr;
    array->null_count = 0;
  }
  const bool is_array = array->type->id() == arrow::Type::LIST;
  for (int i = 0; i < array->type->num_fields(); ++i) {
    array->child_data[i] =
        InFile(is_array ? field : field.fields[i], *array->type->field(i), stored->child_data[i]);
  }
  if (!is_array && (field.type == Type::kPicoTimestamp || field.precision > 0))
    array->buffers[1] = InFileUnit(field, *stored, array->type->byte_width());
  return array;
}

arrow::Compression::type CodecOf(ExportFormat::Compression compression) {
  using enum ExportFormat::Compression;
  return compression == kGzip     ? arrow::Compression::GZIP
         : compression == kSnappy ? arrow::Compression::SNAPPY
         : compression == kZstd   ? arrow::Compression::ZSTD
                                  : arrow::Compression::UNCOMPRESSED;
}

class ParquetWriter final : public ExportWriter {
 public:
  ParquetWriter(Fields fields, std::unique_ptr<parquet::arrow::FileWriter> file)
      : fields_(std::move(fields)), file_(std::move(file)) {}

  absl::Status Write(const Rows& rows, int64_t bytes) override {
    arrow::ArrayDataVector columns;
    for (int i = 0; i < rows->num_columns(); ++i)
      columns.push_back(InFile(fields_[i], *file_->schema()->field(i), rows->column_data(i)));
    if (group_bytes_ >= kRowGroupBytes) {
      RETURN_IF_ERROR(Written(file_->NewBufferedRowGroup()));
      group_bytes_ = 0;
    }
    group_bytes_ += bytes;
    return Written(file_->WriteRecordBatch(
        *arrow::RecordBatch::Make(file_->schema(), rows->num_rows(), std::move(columns))));
  }

  absl::Status Finish() override { return Written(file_->Close()); }

 private:
  const Fields fields_;
  const std::unique_ptr<parquet::arrow::FileWriter> file_;
  int64_t group_bytes_ = 0;
};

}  // namespace

absl::StatusOr<ExportWriter::Factory> ExportWriter::ForParquet(const Fields& fields,
                                                               const ExportFormat& format) {
  ASSIGN_OR_RETURN(const auto shown, FieldsInFile(fields));
  const auto properties = parquet::WriterProperties::Builder()
                              .memory_pool(Pool())
                              ->compression(CodecOf(format.compression))
                              ->build();
  return [fields, schema = arrow::schema(shown), properties](Stream stream) -> Opened {
    auto file = parquet::arrow::FileWriter::Open(
        *schema, Pool(), std::move(stream), properties,
        parquet::ArrowWriterProperties::Builder().set_time_adjusted_to_utc(true)->build());
    RETURN_IF_ERROR(Written(file.status()));
    return std::make_unique<ParquetWriter>(fields, std::move(file).ValueUnsafe());
  };
}

}  // namespace sluice::bigquery::files
