#include "tests/bench/load/rows.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>
#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <google/protobuf/descriptor.pb.h>

#include "server/common/wire.h"
#include "tests/bench/load/load.h"

namespace sluice::bench {
namespace {

using FieldProto = google::protobuf::FieldDescriptorProto;

// Each column type below gives its names, its value for a row, and that value's JSON and REST text.
struct Integer {
  using Arrow = arrow::Int64Type;
  static constexpr std::string_view kName = "INTEGER";
  static constexpr auto kProto = FieldProto::TYPE_INT64;
  static auto ArrowType() { return arrow::int64(); }
  int64_t Value(int64_t id) const { return id % modulus; }
  std::string Text(int64_t id) const { return absl::StrCat(Value(id)); }
  std::string Json(int64_t id) const { return Text(id); }

  int64_t modulus;
};

template <int kDivisor>
struct Float {
  using Arrow = arrow::DoubleType;
  static constexpr std::string_view kName = "FLOAT";
  static constexpr auto kProto = FieldProto::TYPE_DOUBLE;
  static auto ArrowType() { return arrow::float64(); }
  // Never whole, as servers differ on whether to write a trailing ".0".
  static double Value(int64_t id) { return (id % 997 * 2 + 1.0) / kDivisor; }
  static std::string Text(int64_t id) { return absl::StrFormat("%.10g", Value(id)); }
  static std::string Json(int64_t id) { return Text(id); }
};

template <size_t kSize>
struct String {
  using Arrow = arrow::StringType;
  static constexpr std::string_view kName = "STRING";
  static constexpr auto kProto = FieldProto::TYPE_STRING;
  static auto ArrowType() { return arrow::utf8(); }
  static std::string_view Value(int64_t id) { return Filler(id, kSize); }
  static std::string_view Text(int64_t id) { return Value(id); }
  static std::string Json(int64_t id) { return absl::StrCat("\"", Value(id), "\""); }
};

struct Boolean {
  using Arrow = arrow::BooleanType;
  static constexpr std::string_view kName = "BOOLEAN";
  static constexpr auto kProto = FieldProto::TYPE_BOOL;
  static auto ArrowType() { return arrow::boolean(); }
  static bool Value(int64_t id) { return id % 3 == 0; }
  static std::string_view Text(int64_t id) { return Value(id) ? "true" : "false"; }
  static std::string_view Json(int64_t id) { return Text(id); }
};

struct Timestamp {
  using Arrow = arrow::TimestampType;
  static constexpr std::string_view kName = "TIMESTAMP";
  static constexpr auto kProto = FieldProto::TYPE_INT64;
  static auto ArrowType() { return arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"); }
  static int64_t Value(int64_t id) { return 1'750'000'000'000'000 + id * 1'000'000; }
  static std::string Text(int64_t id) { return absl::StrCat(Value(id)); }
  static std::string Json(int64_t id) {
    return absl::FormatTime("\"%Y-%m-%dT%H:%M:%SZ\"", absl::FromUnixMicros(Value(id)),
                            absl::UTCTimeZone());
  }
};

Shape shape;
std::vector<std::string> column_names;

// Calls `visit(type, index, name)` for each column. A wide table repeats the first ten.
template <typename Visit>
void ForEachColumn(Visit visit) {
  int index = 0;
  const auto next = [&](auto type) {
    if (index < shape.columns) visit(type, index, column_names[index].c_str());
    ++index;
  };
  while (index < shape.columns) {
    next(Integer{INT64_MAX});
    next(Integer{shape.partitions});
    next(Integer{7919});
    next(String<12>());
    next(String<2>());
    next(String<40>());
    next(Float<4>());
    next(Float<16>());
    next(Boolean());
    next(Timestamp());
  }
}

void AppendField(std::string& out, int number, std::integral auto value) {
  wire::AppendVarintField(out, number, value);
}

void AppendField(std::string& out, int number, std::string_view value) {
  wire::AppendBytesField(out, number, value);
}

void AppendField(std::string& out, int number, double value) {
  wire::AppendVarint(out, number << 3 | static_cast<int>(wire::Type::kFixed64));
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void Require(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Require(arrow::Result<T> result) {
  Require(result.status());
  return std::move(result).ValueUnsafe();
}

std::shared_ptr<arrow::Schema> ArrowSchema() {
  arrow::FieldVector fields;
  ForEachColumn([&](auto type, int, const char* name) {
    fields.push_back(arrow::field(name, type.ArrowType()));
  });
  return arrow::schema(std::move(fields));
}

}  // namespace

void SetRowShape(const Shape& new_shape) {
  shape = new_shape;
  column_names = {"id",   "bucket", "quantity", "customer", "country",
                  "note", "amount", "weight",   "paid",     "created"};
  for (int index = std::ssize(column_names); index < shape.columns; ++index) {
    column_names.push_back(absl::StrCat("column", index));
  }
}

std::string SchemaJson() {
  std::vector<std::string> fields;
  ForEachColumn([&](auto type, int, const char* name) {
    fields.push_back(absl::StrFormat(R"({"name":"%s","type":"%s"})", name, type.kName));
  });
  std::string list = absl::StrJoin(fields, ",");
  for (int level = 0; level < shape.depth; ++level) {
    list = absl::StrCat(R"({"name":"inner","type":"RECORD","fields":[)", list, "]}");
  }
  return absl::StrCat(R"({"fields":[)", list, "]}");
}

std::string RowDescriptor() {
  google::protobuf::DescriptorProto descriptor;
  descriptor.set_name("Row");
  ForEachColumn([&](auto type, int index, const char* name) {
    FieldProto& field = *descriptor.add_field();
    field.set_name(name);
    field.set_number(index + 1);
    field.set_label(FieldProto::LABEL_OPTIONAL);
    field.set_type(type.kProto);
  });
  for (int level = 0; level < shape.depth; ++level) {
    google::protobuf::DescriptorProto outer;
    outer.set_name(absl::StrCat("Level", level));
    FieldProto& field = *outer.add_field();
    field.set_name("inner");
    field.set_number(1);
    field.set_label(FieldProto::LABEL_OPTIONAL);
    field.set_type(FieldProto::TYPE_MESSAGE);
    field.set_type_name(descriptor.name());
    *outer.add_nested_type() = descriptor;
    descriptor = std::move(outer);
  }
  return descriptor.SerializeAsString();
}

std::string ProtoRows(const RowRange& rows) {
  constexpr int kSerializedRows = 1;
  std::string out, row;
  for (int64_t i = 0; i < rows.count; ++i) {
    row.clear();
    ForEachColumn([&](auto type, int index, const char*) {
      AppendField(row, index + 1, type.Value(rows[i]));
    });
    for (int level = 0; level < shape.depth; ++level) {
      const std::string inner = std::exchange(row, {});
      wire::AppendBytesField(row, 1, inner);
    }
    wire::AppendBytesField(out, kSerializedRows, row);
  }
  return out;
}

std::string ArrowSchemaMessage() {
  return Require(arrow::ipc::SerializeSchema(*ArrowSchema()))->ToString();
}

std::string ArrowBatchMessage(const RowRange& rows) {
  arrow::ArrayVector columns;
  ForEachColumn([&]<typename Type>(Type type, int, const char*) {
    typename arrow::TypeTraits<typename Type::Arrow>::BuilderType builder(
        type.ArrowType(), arrow::default_memory_pool());
    for (int64_t i = 0; i < rows.count; ++i) Require(builder.Append(type.Value(rows[i])));
    columns.push_back(Require(builder.Finish()));
  });
  const auto batch = arrow::RecordBatch::Make(ArrowSchema(), rows.count, std::move(columns));
  return Require(arrow::ipc::SerializeRecordBatch(*batch, arrow::ipc::IpcWriteOptions()))
      ->ToString();
}

std::string InsertAllBody(const RowRange& rows) {
  std::string body = R"({"rows":[)";
  for (int64_t i = 0; i < rows.count; ++i) {
    // The official clients give every row an insert id unless told not to.
    absl::StrAppend(&body, i > 0 ? "," : "", R"({"insertId":"row-)", rows[i], R"(","json":{)");
    ForEachColumn([&](auto type, int index, const char* name) {
      absl::StrAppend(&body, index > 0 ? ",\"" : "\"", name, "\":", type.Json(rows[i]));
    });
    body += "}}";
  }
  return body + "]}";
}

void RowChecker::CheckRow(const Cells& cells) {
  int64_t id = 0;
  Check(absl::SimpleAtoi(cells.at(0), &id), "a row has no id");
  Record(id);
  ForEachColumn([&](auto type, int index, const char* name) {
    Check(cells.at(index) == type.Text(id), "row ", id, " has ", name, " = ", cells[index]);
  });
}

void RowChecker::SetArrowSchema(std::string_view message) {
  arrow::io::BufferReader reader(std::make_shared<arrow::Buffer>(message));
  arrow::ipc::DictionaryMemo dictionaries;
  arrow_schema_ = Require(arrow::ipc::ReadSchema(&reader, &dictionaries));
  Check(arrow_schema_->Equals(*ArrowSchema()), "wrong Arrow schema: ", arrow_schema_->ToString());
}

void RowChecker::CheckArrowBatch(std::string_view message) {
  // Copied, because Arrow's buffers must be aligned.
  arrow::io::BufferReader reader(arrow::Buffer::FromString(std::string(message)));
  const auto batch = Require(arrow::ipc::ReadRecordBatch(arrow_schema_, nullptr, {}, &reader));
  const auto ids = std::static_pointer_cast<arrow::Int64Array>(batch->column(0));
  for (int64_t i = 0; i < ids->length(); ++i) Record(ids->Value(i));
  ForEachColumn([&]<typename Type>(Type type, int index, const char* name) {
    using Array = arrow::TypeTraits<typename Type::Arrow>::ArrayType;
    const auto column = std::static_pointer_cast<Array>(batch->column(index));
    Check(column->null_count() == 0, name, " has nulls");
    for (int64_t i = 0; i < ids->length(); ++i) {
      const int64_t id = ids->Value(i);
      Check(column->GetView(i) == type.Value(id), "row ", id, " has the wrong ", name);
    }
  });
}

void RowChecker::CheckComplete() const {
  Check(count_ == expected_.count, count_, " rows came back, not ", expected_.count);
}

void RowChecker::Record(int64_t id) {
  const int64_t index = (id - expected_.first) / expected_.step;
  Check(index >= 0 && index < expected_.count && expected_[index] == id, "row ", id, " is foreign");
  Check(!seen_[index], "row ", id, " came back twice");
  seen_[index] = true;
  ++count_;
}

}  // namespace sluice::bench
