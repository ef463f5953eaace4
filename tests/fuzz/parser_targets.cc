// The targets that call a parser directly.

#include <absl/log/globals.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <google/cloud/bigquery/storage/v1/protobuf.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <nlohmann/json.hpp>
#include <utf8_validity.h>

#include "server/bigquery/catalog/schema_resource.h"
#include "server/bigquery/files/container.h"
#include "server/bigquery/load/source.h"
#include "server/bigquery/rows/append_decoder.h"
#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/read_encoder.h"
#include "server/bigquery/rows/rest_encoder.h"
#include "server/common/avro/transcoder.h"
#include "server/common/clock.h"
#include "server/common/status.h"
#include "server/control/config/plan.h"
#include "server/pubsub/engine/filter.h"
#include "server/pubsub/schema/definition.h"
#include "server/sql/execution/engine.h"
#include "server/sql/functions/text.h"
#include "server/sql/script.h"
#include "server/sql/syntax/parser.h"
#include "tests/fuzz/fuzz.h"

namespace sluice::fuzz {
namespace {

namespace api = google::cloud::bigquery::storage::v1;
namespace protobuf = google::protobuf;
using google::pubsub::v1::BINARY;
using google::pubsub::v1::JSON;
using google::pubsub::v1::Schema;
using Seeds = std::vector<std::string>;

const absl::Time kNow = absl::FromUnixSeconds(1'800'000'000);

std::string Join(std::string_view first, std::string_view second) {
  return absl::StrCat(first, kSeparator, second);
}

// For the code that refuses by throwing.
absl::Status Outcome(absl::FunctionRef<void()> work) {
  try {
    work();
    return absl::OkStatus();
  } catch (const sql::Error& error) {
    // A script chooses its own message, which may be empty.
    return error.in_query() ? InvalidArgument("Invalid query: ", error.what()) : error.status();
  }
}

// A filter.
absl::Status RunFilter(std::string_view input) {
  const auto filter = pubsub::Filter::Parse(input);
  RETURN_IF_ERROR(filter.status());
  const pubsub::Message message{.attributes = {{"a", "1"}, {"kind", "order"}, {"é", ""}}};
  const std::string negated = absl::StrCat("NOT(", input, ")");
  Require(negated.size() > pubsub::Filter::kMaxBytes ||
              pubsub::Filter::Parse(negated).value().Matches(message) != filter->Matches(message),
          "NOT negates");
  return absl::OkStatus();
}

// A topic's schema, a message, and perhaps an older revision.
absl::Status RunSchema(Schema::Type type, pubsub::Definition::Encoding encoding,
                       std::string_view input) {
  const auto [text, data, older_text] = Parts<3>(input);
  const auto parse = [type](std::string_view definition) {
    Schema schema;
    schema.set_type(type);
    schema.set_definition(definition);
    return pubsub::Definition::Parse(schema);
  };
  const auto parsed = parse(text);
  RETURN_IF_ERROR(parsed.status());
  const pubsub::Definition& definition = **parsed;
  if (const auto older = parse(older_text); older.ok())
    Accepted(definition.CheckCompatible(**older));
  const bool fits_a_table = Accepted(definition.Fields().status());
  RETURN_IF_ERROR(definition.Check(encoding, data));
  if (fits_a_table) {
    const auto row = definition.ToRow(encoding, data);
    if (Accepted(row.status())) Require(Json::accept(*row), "a row is JSON", *row);
  }
  if (type == Schema::AVRO) {
    const auto binary = definition.ToAvro(encoding, data);
    Require(binary.ok(), "a valid message can be exported", binary.status().message());
    const absl::Status checked = definition.Check(BINARY, *binary);
    Require(checked.ok(), "an exported message is valid", checked.message());
  }
  return absl::OkStatus();
}

Seeds AvroBinarySeeds() {
  Seeds seeds = ReadSeeds("avro");
  for (std::string& seed : seeds) {
    const auto [schema, datum, older] = Parts<3>(seed);
    seed =
        Join(schema, avro::JsonToBinary(avro::Schema::Parse(schema).value().root(), datum).value());
  }
  return seeds;
}

// The message is JSON if it looks like it.
absl::Status RunProtoSchema(std::string_view input) {
  return RunSchema(Schema::PROTOCOL_BUFFER, Parts<2>(input)[1].starts_with('{') ? JSON : BINARY,
                   input);
}

std::shared_ptr<bigquery::TableDefinition> TableOf(const Json& fields) {
  Json resource = {{"schema", {{"fields", fields}}}};
  auto table = std::make_shared<bigquery::TableDefinition>();
  sql::Check(bigquery::ReadSchema(resource, *table));
  return table;
}

// Whatever a decoder has accepted can be read in each way.
void CheckReadable(const bigquery::Fields& fields, bigquery::NewRows rows) {
  using namespace bigquery;
  if (rows.count == 0) return;
  const auto schema = ArrowSchema(fields);
  const std::shared_ptr<arrow::Buffer> block = arrow::Buffer::FromString(std::move(rows.block));
  const Rows batch = arrow::RecordBatch::Make(
      schema, rows.count, ReadColumns({&block, 1}, fields, schema->fields(), rows.count).value());
  const arrow::Status valid = batch->ValidateFull();
  // A BIGNUMERIC has most of a 77th digit, which Arrow's type does not declare.
  Require(valid.ok() || absl::StrContains(valid.message(), "precision of decimal256(76"),
          "stored rows are valid Arrow", valid.message());
  std::string listed;
  AppendRestRow(listed, fields, Spans(batch), rows.count - 1, TimestampFormat::kIso8601);
  Require(Json::accept(listed), "a listed row is JSON", listed);
  if (const auto avro = ReadEncoder::ForAvro(fields, PicosAs::kMicros, true);
      Accepted(avro.status()))
    Accepted((*avro)->Encode(batch).status());
}

// A table's columns, a ProtoSchema and a ProtoRows.
absl::Status RunRows(std::string_view input) {
  const auto [columns, descriptor, rows] = Parts<3>(input);
  return Outcome([&] {
    const auto table = TableOf(sql::Check(ParseJson(columns)));
    api::ProtoSchema schema;
    // Its text is the easier to change into another valid descriptor.
    const bool is_text = descriptor.starts_with("name") && [&] {
      class Silent : public protobuf::io::ErrorCollector {
        void RecordError(int, protobuf::io::ColumnNumber, std::string_view) override {}
      } silent;
      protobuf::TextFormat::Parser parser;
      parser.RecordErrorsTo(&silent);
      return parser.ParseFromString(descriptor, schema.mutable_proto_descriptor());
    }();
    const auto decoder = sql::Check(bigquery::AppendDecoder::ForProto(
        table, is_text ? schema.SerializePartialAsString() : std::string(descriptor)));
    bigquery::DecodedRows decoded = sql::Check(decoder->Decode(rows, {.use_default = true}, kNow));
    for (const bigquery::RowError& error : decoded.errors) sql::Check(error.status);
    CheckReadable(table->fields, std::move(decoded.rows));
  });
}

// The file has descriptors and rows in protobuf's text format.
Seeds RowSeeds() {
  Seeds seeds;
  for (const std::string& seed : ReadSeeds("rows")) {
    const auto [columns, descriptor, text] = Parts<3>(seed);
    protobuf::FileDescriptorProto file;
    file.set_name("row");
    Require(protobuf::TextFormat::ParseFromString(descriptor, file.add_message_type()), descriptor);
    protobuf::DescriptorPool pool;
    protobuf::DynamicMessageFactory factory;
    const std::unique_ptr<protobuf::Message> row(
        factory.GetPrototype(pool.BuildFile(file)->message_type(0))->New());
    Require(protobuf::TextFormat::ParseFromString(text, row.get()), text);
    api::ProtoRows rows;
    rows.add_serialized_rows(row->SerializeAsString());
    api::ProtoSchema schema;
    *schema.mutable_proto_descriptor() = file.message_type(0);
    for (const std::string& form : {std::string(descriptor), schema.SerializeAsString()})
      seeds.push_back(Join(Join(columns, form), rows.SerializeAsString()));
  }
  return seeds;
}

// A load job's settings and its file.
absl::Status RunLoad(std::string_view input) {
  using namespace bigquery::load;
  const auto [sent, content] = Parts<2>(input);
  return Outcome([&] {
    const Json settings = sql::Check(ReadLoadSettings(sql::Check(ParseJson(sent))));
    const File file{.size = std::ssize(content), .open = [&] {
                      return std::make_shared<arrow::io::BufferReader>(
                          std::make_shared<arrow::Buffer>(content));
                    }};
    const bigquery::files::Buckets none("/nonexistent", "");
    const Json schema = settings.value("schema", Json());
    const Source source =
        Source::Examine(none, Options::OfLoad(settings), {file},
                        schema.is_object() ? schema.value("fields", Json()) : Json());
    if (source.fields.empty()) sql::Fail("No schema");
    const auto table = TableOf(source.fields);
    Tally tally;
    SourceReader reader(source, table->fields, kNow, tally);
    while (auto rows = reader.Next()) CheckReadable(table->fields, *std::move(rows));
  });
}

std::string AvroLoad(std::string_view schema, std::string_view datum,
                     bigquery::files::AvroCodec codec) {
  const auto output = *arrow::io::BufferOutputStream::Create();
  auto writer = bigquery::files::ContainerWriter::Open(*output, schema, codec).value();
  sql::Check(writer.WriteBlock(1, datum));
  const std::string file = (*output->Finish())->ToString();
  const std::string random_marker = file.substr(file.size() - 16);
  return Join(
      R"({"sourceFormat":"AVRO","useAvroLogicalTypes":true,"decimalTargetTypes":["BIGNUMERIC"]})",
      absl::StrReplaceAll(file, {{random_marker, std::string(16, '-')}}));
}

// A load of a whole file, or a schema and a datum to wrap in one: few changes to a file leave its
// lengths right.
absl::Status RunAvroFile(std::string_view input) {
  const auto [schema, datum] = Parts<2>(input);
  if (absl::StrContains(schema, "sourceFormat")) return RunLoad(input);
  return RunLoad(AvroLoad(schema, datum, bigquery::files::AvroCodec::kNull));
}

Seeds AvroFileSeeds() {
  using enum bigquery::files::AvroCodec;
  Seeds seeds;
  for (const std::string& seed : AvroBinarySeeds()) {
    const auto [schema, datum] = Parts<2>(seed);
    if (!absl::StrContains(schema, R"("name": "Row")")) continue;
    seeds.push_back(seed);
    for (const auto codec : {kNull, kDeflate, kSnappy, kZstandard})
      seeds.push_back(AvroLoad(schema, datum, codec));
  }
  return seeds;
}

// Runs scripts over two tables. It stores nothing, and ends what takes long.
class SqlHost final : public sql::Script::Host, public sql::Catalog {
 public:
  void Execute(const sql::ast::Statement& statement, const sql::Bindings& bindings) override {
    const sql::ast::QueryPtr& query = statement.ddl ? statement.ddl->query : statement.query;
    if (query) Select([&](sql::Analyzer& analyzer) { return analyzer.Query(*query); }, bindings);
    if (statement.dml)
      Select([&](sql::Analyzer& analyzer) { return analyzer.Dml(*statement.dml).plan; }, bindings);
  }

  sql::Script::Answer Select(absl::FunctionRef<sql::Plan(sql::Analyzer&)> analyze,
                             const sql::Bindings& bindings) override {
    static auto& engine = *new sql::Engine(256 << 20);
    static auto& clock = *new Clock();
    const sql::Context context{absl::ToUnixMicros(kNow), "user"};
    sql::Analyzer analyzer(*this, bindings, context);
    const sql::Plan plan = analyze(analyzer);
    sql::Script::Answer answer;
    for (const auto& output : plan.outputs)
      answer.columns.push_back({output.name, output.column->type});
    const auto cancellation = std::make_shared<sql::Cancellation>();
    const Timer limit =
        clock.Schedule(clock.Now() + absl::Seconds(10), [cancellation] { cancellation->Cancel(); });
    engine.Run(*sql::Lower(plan, context, engine), *cancellation, [&](const sql::Values& row) {
      Require(row.size() == answer.columns.size(), "a row has a value for each column");
      for (size_t i = 0; i < row.size(); ++i) {
        const std::string literal = sql::ToLiteral(row[i], answer.columns[i].type);
        Require(utf8_range::IsStructurallyValid(literal), "text is UTF-8", literal);
      }
      CheckCancelled();
      answer.rows.push_back(row);
    });
    return answer;
  }

  std::shared_ptr<const sql::Table> FindTable(const sql::ast::Path& path,
                                              std::optional<int64_t>) override {
    using sql::Kind;
    using sql::Values;
    auto table = std::make_shared<sql::Table>();
    table->name = path.back();
    if (table->name == "t") {
      table->columns = {{"id", Kind::kInt64},
                        {"g", Kind::kString},
                        {"x", Kind::kFloat64},
                        {"tags", sql::Type::Array(Kind::kString)}};
      table->source = sql::SourceOfRows({{1, "a", 1.5, Values{"p", "q"}, 0},
                                         {2, "a", {}, Values(), 1},
                                         {3, "b", std::nan(""), Values(1, "r"), 2},
                                         {4, {}, -1.0, Values(), 3}});
    } else if (table->name == "u") {
      table->columns = {{"id", Kind::kInt64}, {"n", Kind::kInt64}};
      table->source = sql::SourceOfRows({{1, 10, 0}, {1, 20, 1}, {5, 0, 2}});
      table->partition_column = 1;
    } else {
      sql::Fail("No such table");
    }
    table->row_id_column = static_cast<int>(table->columns.size());
    table->columns.push_back({.type = Kind::kInt64, .pseudo = true});
    return table;
  }

  std::shared_ptr<const sql::Routine> FindRoutine(const sql::ast::Path&) override {
    return nullptr;
  }
  sql::ExprPtr SystemVariable(std::string_view) override { return nullptr; }
  void SetSystemVariable(std::string_view, const sql::Expr&) override {}
  void CheckCancelled() override {
    if (++steps_ > 200) throw sql::Error(absl::CancelledError("Too long"));
  }

 private:
  int steps_ = 0;
};

absl::Status RunSql(std::string_view input) {
  return Outcome([&] {
    SqlHost host;
    sql::Script(host, {{"p", sql::Constant(7, sql::Kind::kInt64)}}, {})
        .Run(sql::Parser(input).WholeScript());
  });
}

// Scripts of its own, and those of the language's test cases that succeed.
Seeds SqlSeeds() {
  Seeds seeds = ReadSeeds("sql");
  for (const auto& [file, start] :
       {std::pair("functions.txt", "SELECT "), std::pair("queries.txt", "")}) {
    const std::string cases = ReadFile(absl::StrCat("tests/clients/python/sql_cases/", file));
    for (const std::string_view line : absl::StrSplit(cases, '\n', absl::SkipEmpty())) {
      if (!line.starts_with('#') && !absl::StrContains(line, "==> error"))
        seeds.push_back(absl::StrCat(start, line.substr(0, line.find(" ==> "))));
    }
  }
  return seeds;
}

// A config file, and the content of every file that it names.
absl::Status RunConfig(std::string_view input) {
  const auto [text, beside] = Parts<2>(input);
  const auto plan = config::ReadPlan({{"config", std::string(text)}}, "p",
                                     [&](const auto&, const auto&) { return std::string(beside); });
  RETURN_IF_ERROR(plan.status());
  const absl::Status refusal = absl::InvalidArgumentError(absl::StrCat("Invalid ", beside));
  for (const config::Resource& resource : plan->resources) {
    Require(Json::accept(resource.settings.dump()), "settings can be sent");
    Accepted(config::Blame(resource, refusal));
    for (const config::Message& message : resource.messages)
      Require(Json::accept(message.body.dump()), "messages can be sent");
    if (resource.rows) Accepted(config::Blame(*resource.rows, refusal));
  }
  return absl::OkStatus();
}

}  // namespace

std::span<const Target> Targets() {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf remarks on most inputs.
  static const std::vector<Target> targets = {
      {"filter", RunFilter, [] { return ReadSeeds("filter"); }},
      {"avro_json", [](std::string_view input) { return RunSchema(Schema::AVRO, JSON, input); },
       [] { return ReadSeeds("avro"); }},
      {"avro_binary", [](std::string_view input) { return RunSchema(Schema::AVRO, BINARY, input); },
       AvroBinarySeeds},
      {"avro_file", RunAvroFile, AvroFileSeeds},
      {"proto_schema", RunProtoSchema, [] { return ReadSeeds("proto_schema"); }},
      {"rows", RunRows, RowSeeds},
      {"text_file", RunLoad, [] { return ReadSeeds("text_file"); }},
      {"sql", RunSql, SqlSeeds},
      {"config", RunConfig, [] { return ReadSeeds("config"); }},
      RestTarget(),
  };
  return targets;
}

}  // namespace sluice::fuzz
