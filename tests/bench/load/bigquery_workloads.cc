#include <algorithm>
#include <array>
#include <deque>

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <google/cloud/bigquery/storage/v1/storage.pb.h>
#include <simdjson.h>

#include "server/common/wire.h"
#include "tests/bench/load/load.h"
#include "tests/bench/load/network.h"
#include "tests/bench/load/pubsub_client.h"
#include "tests/bench/load/rows.h"

namespace sluice::bench {
namespace {

namespace v1 = google::cloud::bigquery::storage::v1;

constexpr int kBatch = 500;
constexpr int kPageSize = 10'000;

// A table in the dataset `bench`. Settings are JSON members, each followed by a comma.
class Table {
 public:
  explicit Table(const Options& options, std::string id = UniqueId())
      : rest_(options.rest_port), id_(std::move(id)), depth_(options.shape.depth) {}

  const std::string& id() const { return id_; }
  std::string name() const { return absl::StrCat(kProject, "/datasets/bench/tables/", id_); }
  std::string path() const { return "/bigquery/v2/" + name(); }

  bool Exists() { return rest_.Try("GET", path()).status == 200; }

  void Create(std::string_view settings = "", std::string_view schema = SchemaJson()) {
    const std::string datasets = absl::StrCat("/bigquery/v2/", kProject, "/datasets");
    rest_.Try("POST", datasets,
              R"({"datasetReference":{"projectId":"bench","datasetId":"bench"}})");
    rest_.Send("POST", datasets + "/bench/tables",
               absl::StrFormat(R"({%s "schema":%s, "tableReference":
                                   {"projectId":"bench","datasetId":"bench","tableId":"%s"}})",
                               settings, schema, id_));
  }

  void Delete() { rest_.Send("DELETE", path()); }

  int64_t CountRows() {
    simdjson::dom::parser parser;
    const std::string page = rest_.Send("GET", path() + "/data?maxResults=1");
    return std::stoll(std::string(std::string_view(parser.parse(page)["totalRows"])));
  }

  // Shows the cells of each row to `on_row`. Returns the seconds spent in requests.
  double List(const std::function<void(const Cells&)>& on_row) {
    simdjson::dom::parser parser;
    Cells cells;
    const std::string first =
        absl::StrCat(path(), "/data?formatOptions.useInt64Timestamp=true&maxResults=", kPageSize);
    double seconds = 0;
    for (std::string target = first;;) {
      const Stopwatch watch;
      const std::string json = rest_.Send("GET", target);
      seconds += watch.seconds();
      const simdjson::dom::element page = parser.parse(json);
      for (simdjson::dom::element row : page["rows"].get_array()) {
        for (int level = 0; level < depth_; ++level) row = row["f"].at(0)["v"];
        cells.clear();
        for (const auto cell : row["f"].get_array()) cells.push_back(cell["v"]);
        on_row(cells);
      }
      std::string_view token;
      if (page["pageToken"].get(token) != simdjson::SUCCESS || token.empty()) return seconds;
      target = absl::StrCat(
          first, "&pageToken=", absl::StrReplaceAll(token, {{"+", "%2B"}, {"=", "%3D"}}));
    }
  }

  double ListAndCheck(const RowRange& expected) {
    RowChecker checker(expected);
    const double seconds = List([&](const Cells& cells) { checker.CheckRow(cells); });
    checker.CheckComplete();
    return seconds;
  }

 private:
  RestClient rest_;
  std::string id_;
  int depth_;
};

enum class Format { kProtobuf, kArrow };

// The first request on a connection carries the schema. All name the stream: bqemulator needs that.
std::string AppendRequest(const Table& table, Format format, const RowRange& rows, bool first) {
  v1::AppendRowsRequest request;
  request.set_write_stream(table.name() + "/streams/_default");
  if (format == Format::kArrow) {
    auto& data = *request.mutable_arrow_rows();
    if (first) data.mutable_writer_schema()->set_serialized_schema(ArrowSchemaMessage());
    data.mutable_rows()->set_serialized_record_batch(ArrowBatchMessage(rows));
    return request.SerializeAsString();
  }
  using ProtoData = v1::AppendRowsRequest::ProtoData;
  std::string data;
  if (first) {
    std::string schema;
    wire::AppendBytesField(schema, v1::ProtoSchema::kProtoDescriptorFieldNumber, RowDescriptor());
    wire::AppendBytesField(data, ProtoData::kWriterSchemaFieldNumber, schema);
  }
  wire::AppendBytesField(data, ProtoData::kRowsFieldNumber, ProtoRows(rows));
  std::string bytes = request.SerializeAsString();
  wire::AppendBytesField(bytes, v1::AppendRowsRequest::kProtoRowsFieldNumber, data);
  return bytes;
}

// Sends `request(0)`, `request(1)`... on one connection and returns how many rows went in.
int64_t Append(const Options& options, const Budget& budget, int batch, int in_flight,
               const std::function<std::string_view(int64_t)>& request) {
  Channel channel(options.grpc_port);
  int64_t sent = 0;
  std::deque<Stopwatch> unanswered;
  bool ended = false;
  v1::AppendRowsResponse response;
  const auto call = channel.Open(
      "/google.cloud.bigquery.storage.v1.BigQueryWrite/AppendRows",
      [&](std::string_view bytes) {
        Check(response.ParseFromString(bytes) && response.has_append_result(),
              "an append failed: ", response.error().message());
        Meter::OnCall(unanswered.front().seconds());
        unanswered.pop_front();
      },
      [&] { ended = true; });
  RunUntil([&] {
    while (std::ssize(unanswered) < in_flight && budget.Allows(sent * batch)) {
      channel.Write(call, request(sent++));
      unanswered.emplace_back();
    }
    return unanswered.empty();
  });
  channel.CloseWrites(call);
  RunUntil([&] { return ended; });
  return sent * batch;
}

// Appends all of `rows`, encoding them on the way.
void Fill(const Options& options, const Table& table, Format format, const RowRange& rows) {
  Check(rows.count % kBatch == 0, "the count must be a multiple of ", kBatch);
  const Budget budget(rows.count);
  std::string request;
  Append(options, budget, kBatch, 4, [&](int64_t index) -> std::string_view {
    request = AppendRequest(table, format, {rows[index * kBatch], kBatch, rows.step}, index == 0);
    return request;
  });
}

// Opens an Arrow read session and shows the batches of all its streams to `on_batch`.
void ReadSession(const Options& options, const Table& table, RowChecker& checker,
                 const std::function<void(std::string&)>& on_batch) {
  Channel channel(options.grpc_port);
  v1::CreateReadSessionRequest create;
  create.set_parent(kProject);
  create.set_max_stream_count(1);
  create.mutable_read_session()->set_table(table.name());
  create.mutable_read_session()->set_data_format(v1::ARROW);
  v1::ReadSession session;
  Check(session.ParseFromString(
            channel.Call("/google.cloud.bigquery.storage.v1.BigQueryRead/CreateReadSession",
                         create.SerializeAsString())),
        "a read session is not valid protobuf");
  checker.SetArrowSchema(session.arrow_schema().serialized_schema());
  for (const v1::ReadStream& stream : session.streams()) {
    v1::ReadRowsRequest request;
    request.set_read_stream(stream.name());
    bool ended = false;
    channel.Start(
        "/google.cloud.bigquery.storage.v1.BigQueryRead/ReadRows", request.SerializeAsString(),
        [&](std::string_view bytes) {
          v1::ReadRowsResponse response;
          Check(response.ParseFromString(bytes), "a batch is not valid protobuf");
          if (!response.has_arrow_record_batch()) return;
          on_batch(*response.mutable_arrow_record_batch()->mutable_serialized_record_batch());
        },
        [&] { ended = true; });
    RunUntil([&] { return ended; });
  }
}

struct AppendStyle {
  Format format = Format::kProtobuf;
  int batch = kBatch;
  int in_flight = 4;
};

Figures AppendRows(const Options& options, const AppendStyle& style) {
  Table table(options);
  table.Create();
  std::vector<std::string> requests;
  for (int64_t id = 0; id < options.count; id += style.batch) {
    requests.push_back(AppendRequest(table, style.format, {id, style.batch}, id == 0));
  }
  const Meter meter(options);
  const int64_t count = Append(options, Budget(options), style.batch, style.in_flight,
                               [&](int64_t index) -> std::string_view { return requests[index]; });
  const Figures figures = meter.Read(count);
  if (options.stores) table.ListAndCheck({0, count});
  table.Delete();
  return figures;
}

Figures InsertAll(const Options& options) {
  Table table(options);
  table.Create();
  std::vector<std::string> bodies;
  for (int64_t id = 0; id < options.count; id += kBatch) {
    bodies.push_back(InsertAllBody({id, kBatch}));
  }
  RestClient rest(options.rest_port);
  const Budget budget(options);
  const Meter meter(options);
  int64_t count = 0;
  for (; budget.Allows(count); count += kBatch) {
    rest.Send("POST", table.path() + "/insertAll", bodies[count / kBatch]);
  }
  const Figures figures = meter.Read(count);
  if (options.stores) table.ListAndCheck({0, count});
  table.Delete();
  return figures;
}

// The table that the reading workloads share. It stays, because a slow server takes long to fill
// it.
std::string TableToRead(const Options& options) {
  Table table(options, absl::StrCat("read", options.count, "x", options.shape.columns));
  if (!table.Exists()) {
    table.Create();
    Fill(options, table, Format::kArrow, {0, options.count});
  }
  return table.id();
}

Figures List(const Options& options) {
  Table table(options, TableToRead(options));
  const Meter meter(options);
  return meter.Read(options.count, table.ListAndCheck({0, options.count}));
}

Figures Read(const Options& options) {
  const Table table(options, TableToRead(options));
  RowChecker checker({0, options.count});
  std::vector<std::string> batches;
  const Meter meter(options);
  ReadSession(options, table, checker,
              [&](std::string& batch) { batches.push_back(std::move(batch)); });
  const Figures figures = meter.Read(options.count);
  for (const std::string& batch : batches) checker.CheckArrowBatch(batch);
  checker.CheckComplete();
  return figures;
}

Figures Subscription(const Options& options) {
  Table table(options);
  table.Create("", R"({"fields":[{"name":"id","type":"STRING"},{"name":"body","type":"STRING"}]})");
  Ledger ledger({});
  int64_t count = 0;
  Figures figures;
  {
    Topic topic(options);
    topic.Subscribe(absl::StrFormat(
        R"("bigqueryConfig": {"table": "bench.bench.%s", "useTableSchema": true})", table.id()));
    Publisher publisher(options, topic, {}, Budget(options));
    const Meter meter(options);
    publisher.Finish();
    count = publisher.sent();
    for (const Stopwatch waited; table.CountRows() < count; RunFor(std::chrono::milliseconds(5))) {
      Check(waited.seconds() < 30, "messages did not reach the table");
    }
    figures = meter.Read(count);
  }
  table.List([&](const Cells& cells) {
    ledger.Record(absl::StrFormat(R"({"id":"%s","body":"%s"})", cells.at(0), cells.at(1)));
  });
  ledger.CheckComplete(count);
  table.Delete();
  return figures;
}

// Every request spreads over as many partitions as it can, which is the hardest case for
// extraction.
std::string Partitioning(const Options& options) {
  return absl::StrFormat(
      R"("rangePartitioning": {"field": "bucket", "range": {"start": 0, "end": %d, "interval": 1}},)",
      options.shape.partitions);
}

void ExtractAll(const Options& options) {
  RestClient(options.rest_port).Send("POST", absl::StrCat("/sluice/v1/", kProject, ":extract"));
}

Figures Partitions(const Options& options) {
  Table table(options);
  table.Create(Partitioning(options));
  const Meter meter(options);
  Fill(options, table, Format::kProtobuf, {0, options.count});
  ExtractAll(options);
  const Figures figures = meter.Read(options.count);
  table.ListAndCheck({0, options.count});
  table.Delete();
  return figures;
}

Figures LargeTable(const Options& options) {
  const std::string partitioning = Partitioning(options);
  const RowRange all = {0, options.count};
  const RowRange partition = {7, options.count / options.shape.partitions,
                              options.shape.partitions};
  const auto time_partition = [&](Table& table) {
    std::array<double, 3> seconds = {};
    for (double& run : seconds) run = table.ListAndCheck(partition);
    std::ranges::sort(seconds);
    return seconds[1];
  };

  // A table that holds that one partition alone sets the standard for reading it.
  Table small(options);
  small.Create(partitioning);
  Fill(options, small, Format::kProtobuf, partition);
  ExtractAll(options);
  const double alone = time_partition(small);

  Table table(options);
  table.Create(partitioning);
  const double memory_before = ServerMemory(options, "VmRSS");
  const Stopwatch writing;
  Fill(options, table, Format::kProtobuf, {0, all.count / 2});
  const double half_peak = ServerMemory(options, "VmHWM");
  Fill(options, table, Format::kProtobuf, {all.count / 2, all.count / 2});
  ExtractAll(options);
  Figures figures = {{"write_rate", all.count / writing.seconds()}};

  RowChecker checker(all);
  const Stopwatch reading;
  ReadSession(options, table, checker, [&](std::string& batch) { checker.CheckArrowBatch(batch); });
  figures["read_rate"] = all.count / reading.seconds();
  checker.CheckComplete();
  figures["mebibytes"] = ServerMemory(options, "VmHWM") - memory_before;
  figures["growth"] = ServerMemory(options, "VmHWM") / half_peak;

  Table decorated(options, absl::StrCat(table.id(), "$", partition.first));
  figures["partition_cost"] = time_partition(decorated) / alone;
  return figures;
}

}  // namespace

Workloads BigQueryWorkloads() {
  return {{"append", With(AppendRows, AppendStyle{})},
          {"append-arrow", With(AppendRows, AppendStyle{.format = Format::kArrow})},
          {"append-one", With(AppendRows, AppendStyle{.batch = 1, .in_flight = 1})},
          {"insert-all", InsertAll},
          {"list", List},
          {"read", Read},
          {"bigquery-subscription", Subscription},
          {"partitions", Partitions},
          {"large-table", LargeTable}};
}

}  // namespace sluice::bench
