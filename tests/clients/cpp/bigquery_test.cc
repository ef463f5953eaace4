#include <optional>

#include <gmock/gmock.h>
#include <google/cloud/bigquery/storage/v1/bigquery_write_client.h>
#include <nlohmann/json.hpp>

#include "row.pb.h"
#include "sluice/testing.h"
#include "tests/clients/cpp/connect.h"

namespace sluice::test {
namespace {

namespace storage = google::cloud::bigquery_storage_v1;
namespace v1 = google::cloud::bigquery::storage::v1;
using google::cloud::StatusCode;
using nlohmann::json;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<Row> Numbered(std::initializer_list<int> ids) {
  std::vector<Row> rows;
  for (const int id : ids) rows.emplace_back().set_id(id);
  return rows;
}

// One AppendRows call.
class Connection {
 public:
  explicit Connection(storage::BigQueryWriteClient& client) : call_(client.AsyncAppendRows()) {
    EXPECT_TRUE(call_->Start().get());
  }

  ~Connection() {
    call_->WritesDone().get();
    EXPECT_FALSE(call_->Read().get());
    EXPECT_EQ(call_->Finish().get(), google::cloud::Status());
  }

  v1::AppendRowsResponse Append(const std::string& stream, const std::vector<Row>& rows,
                                std::optional<int> offset = {}) {
    v1::AppendRowsRequest request;
    request.set_write_stream(stream);
    if (offset) request.mutable_offset()->set_value(*offset);
    auto& data = *request.mutable_proto_rows();
    auto& descriptor = *data.mutable_writer_schema()->mutable_proto_descriptor();
    Row::descriptor()->CopyTo(&descriptor);
    // The descriptor travels without its file, so it must name its nested type relatively.
    descriptor.mutable_field(2)->set_type_name("Leg");
    for (const Row& row : rows) data.mutable_rows()->add_serialized_rows(row.SerializeAsString());
    EXPECT_TRUE(call_->Write(request, grpc::WriteOptions()).get());
    return call_->Read().get().value();
  }

 private:
  std::unique_ptr<
      google::cloud::AsyncStreamingReadWriteRpc<v1::AppendRowsRequest, v1::AppendRowsResponse>>
      call_;
};

class BigQueryTest : public client::ServerTest {
 protected:
  BigQueryTest() {
    server().Call("POST", "/bigquery/v2/projects/cpp/datasets",
                  R"({"datasetReference": {"datasetId": "data"}})");
    table_ = CreateTable("flights");
  }

  std::string CreateTable(const std::string& id) const {
    json table = json::parse(R"({
      "timePartitioning": {"type": "DAY"},
      "schema": {"fields": [
        {"name": "id", "type": "INTEGER"},
        {"name": "name", "type": "STRING", "maxLength": "3"},
        {"name": "legs", "type": "RECORD", "mode": "REPEATED",
         "fields": [{"name": "airport", "type": "STRING"}]}]}})");
    table["tableReference"] = {{"projectId", "cpp"}, {"datasetId", "data"}, {"tableId", id}};
    server().Call("POST", "/bigquery/v2/projects/cpp/datasets/data/tables", table.dump());
    return "projects/cpp/datasets/data/tables/" + id;
  }

  json Get(const std::string& path) const {
    return json::parse(server().Call("GET", "/bigquery/v2/" + path));
  }

  std::vector<int> Ids(const std::string& table) const {
    std::vector<int> ids;
    for (const json& row : Get(table + "/data").value("rows", json::array())) {
      ids.push_back(std::stoi(row["f"][0]["v"].get<std::string>()));
    }
    return ids;
  }

  std::string CreateStream(v1::WriteStream::Type type) {
    v1::WriteStream stream;
    stream.set_type(type);
    return client_.CreateWriteStream(table_, stream).value().name();
  }

  storage::BigQueryWriteClient client_{
      storage::MakeBigQueryWriteConnection(SluiceOptions(server().address()))};
  std::string table_;
};

TEST_F(BigQueryTest, NestedRowsPassThroughTheBuffer) {
  std::vector<Row> rows = Numbered({1});
  rows[0].add_legs()->set_airport("SFO");
  Connection(client_).Append(table_ + "/_default", rows);
  const json expected =
      json::parse(R"([{"f": [{"v": "1"}, {"v": null}, {"v": [{"v": {"f": [{"v": "SFO"}]}}]}]}])");
  EXPECT_EQ(Get(table_ + "/data")["rows"], expected);
  EXPECT_EQ(Get(table_)["streamingBuffer"]["estimatedRows"], "1");
  server().AdvanceClock(std::chrono::seconds(30));
  EXPECT_EQ(Get(table_ + "/data")["rows"], expected);
  EXPECT_EQ(Get(table_)["numRows"], "1");
}

TEST_F(BigQueryTest, OffsetsSurviveACrash) {
  const std::string stream = CreateStream(v1::WriteStream::COMMITTED);
  Connection(client_).Append(stream, Numbered({0, 1}), 0);
  server().Restart();
  ASSERT_TRUE(client_.GetWriteStream(stream).ok());

  Connection connection(client_);
  EXPECT_EQ(connection.Append(stream, Numbered({0, 1}), 0).error().code(), grpc::ALREADY_EXISTS);
  EXPECT_EQ(connection.Append(stream, Numbered({3}), 3).error().code(), grpc::OUT_OF_RANGE);
  EXPECT_EQ(connection.Append(stream, Numbered({2}), 2).append_result().offset().value(), 2);
  EXPECT_THAT(Ids(table_), ElementsAre(0, 1, 2));
}

TEST_F(BigQueryTest, APendingStreamAppearsAtItsCommit) {
  v1::BatchCommitWriteStreamsRequest commit;
  commit.set_parent(table_);
  commit.add_write_streams(CreateStream(v1::WriteStream::PENDING));
  Connection(client_).Append(commit.write_streams(0), Numbered({1, 2}));
  EXPECT_EQ(client_.BatchCommitWriteStreams(commit).value().stream_errors().at(0).code(),
            v1::StorageError::INVALID_STREAM_STATE);
  EXPECT_EQ(client_.FinalizeWriteStream(commit.write_streams(0)).value().row_count(), 2);
  EXPECT_THAT(Ids(table_), IsEmpty());
  EXPECT_TRUE(client_.BatchCommitWriteStreams(commit).value().has_commit_time());
  EXPECT_THAT(Ids(table_), ElementsAre(1, 2));
}

TEST_F(BigQueryTest, ABufferedStreamAppearsAsItIsFlushed) {
  v1::FlushRowsRequest flush;
  flush.set_write_stream(CreateStream(v1::WriteStream::BUFFERED));
  Connection(client_).Append(flush.write_stream(), Numbered({0, 1, 2}));
  flush.mutable_offset()->set_value(1);
  EXPECT_EQ(client_.FlushRows(flush).value().offset(), 1);
  flush.mutable_offset()->set_value(3);
  EXPECT_EQ(client_.FlushRows(flush).status().code(), StatusCode::kOutOfRange);
  EXPECT_THAT(Ids(table_), ElementsAre(0, 1));
}

TEST_F(BigQueryTest, RowErrorsSpareASharedConnection) {
  const std::string other = CreateTable("other");
  std::vector<Row> bad = Numbered({1, 2});
  bad[1].set_name("long");
  Connection connection(client_);
  const auto response = connection.Append(table_ + "/_default", bad);
  ASSERT_EQ(response.row_errors_size(), 1);
  EXPECT_EQ(response.row_errors(0).index(), 1);
  connection.Append(other + "/_default", Numbered({3}));
  connection.Append(table_ + "/_default", Numbered({4}));
  EXPECT_THAT(Ids(other), ElementsAre(3));
  EXPECT_THAT(Ids(table_), ElementsAre(4));
}

}  // namespace
}  // namespace sluice::test
