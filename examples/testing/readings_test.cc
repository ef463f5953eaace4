#include <chrono>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <google/cloud/bigquery/storage/v1/storage.grpc.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <google/pubsub/v1/pubsub.grpc.pb.h>
#include <grpcpp/create_channel.h>
#include <nlohmann/json.hpp>
#include <sluice/testing.h>

namespace {

namespace pubsub = google::pubsub::v1;
namespace storage = google::cloud::bigquery::storage::v1;
using nlohmann::json;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using namespace std::chrono_literals;

const std::string kTopic = "projects/plant/topics/readings";
const std::string kWorker = "projects/plant/subscriptions/worker";
const std::string kTriage = "projects/plant/subscriptions/triage";
const std::string kTable = "projects/plant/datasets/sensors/tables/readings";

// Makes a call that must succeed.
template <typename Stub, typename Request, typename Response>
Response Call(const std::unique_ptr<Stub>& stub,
              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
              const Request& request) {
  grpc::ClientContext context;
  Response response;
  const grpc::Status status = (*stub.*method)(&context, request, &response);
  EXPECT_TRUE(status.ok()) << status.error_message();
  return response;
}

class ReadingsTest : public sluice::client::ServerTest {
 protected:
  ReadingsTest() : ServerTest({"--in-memory", "--pull-wait=0s", "--config", CONFIG_FILE}) {}

  void Publish(const std::string& data) {
    pubsub::PublishRequest request;
    request.set_topic(kTopic);
    request.add_messages()->set_data(data);
    Call(pubsub::Publisher::NewStub(channel_), &pubsub::Publisher::Stub::Publish, request);
  }

  auto Pull(const std::string& subscription) {
    pubsub::PullRequest request;
    request.set_subscription(subscription);
    request.set_max_messages(10);
    return Call(pubsub::Subscriber::NewStub(channel_), &pubsub::Subscriber::Stub::Pull, request)
        .received_messages();
  }

  void Nack(const std::string& ack_id) {
    pubsub::ModifyAckDeadlineRequest request;
    request.set_subscription(kWorker);
    request.add_ack_ids(ack_id);
    Call(pubsub::Subscriber::NewStub(channel_), &pubsub::Subscriber::Stub::ModifyAckDeadline,
         request);
  }

  std::string CreateStream() {
    storage::CreateWriteStreamRequest request;
    request.set_parent(kTable);
    request.mutable_write_stream()->set_type(storage::WriteStream::COMMITTED);
    return Call(writer_, &storage::BigQueryWrite::Stub::CreateWriteStream, request).name();
  }

  // Sends one row on a new connection, and gives the code of the append or of the connection.
  int Append(const std::string& stream, int64_t value, int64_t offset) {
    google::protobuf::Int64Value row;  // It has just the field that the table has.
    row.set_value(value);
    storage::AppendRowsRequest request;
    request.set_write_stream(stream);
    request.mutable_offset()->set_value(offset);
    auto& data = *request.mutable_proto_rows();
    row.GetDescriptor()->CopyTo(data.mutable_writer_schema()->mutable_proto_descriptor());
    data.mutable_rows()->add_serialized_rows(row.SerializeAsString());

    grpc::ClientContext context;
    const auto connection = writer_->AppendRows(&context);
    connection->WriteLast(request, {});
    storage::AppendRowsResponse response;
    const bool answered = connection->Read(&response);
    const grpc::Status status = connection->Finish();
    return answered ? response.error().code() : status.error_code();
  }

  void Insert(int64_t value, const std::string& insert_id) {
    const json row = {{"insertId", insert_id}, {"json", {{"value", value}}}};
    server().Call("POST", "/bigquery/v2/" + kTable + "/insertAll",
                  json{{"rows", json::array({row})}}.dump());
  }

  std::vector<int64_t> Values(const std::string& table = kTable) {
    const json page = json::parse(server().Call("GET", "/bigquery/v2/" + table + "/data"));
    std::vector<int64_t> values;
    for (const json& row : page.value("rows", json::array())) {
      values.push_back(std::stoll(row["f"][0]["v"].get<std::string>()));
    }
    return values;
  }

 private:
  const std::shared_ptr<grpc::Channel> channel_ =
      grpc::CreateChannel(server().address(), grpc::InsecureChannelCredentials());
  const std::unique_ptr<storage::BigQueryWrite::Stub> writer_ =
      storage::BigQueryWrite::NewStub(channel_);
};

TEST_F(ReadingsTest, FiveFailedDeliveriesEndInTheDeadLetterTopic) {
  Publish("garbled");
  for (int attempt = 1; attempt <= 5; ++attempt) {
    const auto received = Pull(kWorker);
    ASSERT_THAT(received, SizeIs(1));
    EXPECT_EQ(received[0].delivery_attempt(), attempt);
    EXPECT_THAT(Pull(kTriage), IsEmpty());
    Nack(received[0].ack_id());
    EXPECT_THAT(Pull(kWorker), IsEmpty());  // It is backing off.
    server().AdvanceClock(60s);
  }

  server().WaitUntilDrained(kWorker);
  const auto letters = Pull(kTriage);
  ASSERT_THAT(letters, SizeIs(1));
  EXPECT_EQ(letters[0].message().data(), "garbled");
}

TEST_F(ReadingsTest, ALostAppendReplyIsRetriedWithNoDuplicateRow) {
  const std::string stream = CreateStream();
  server().AddFault({.method = "AppendRows", .resource = kTable, .count = 1, .lose_reply = true});
  EXPECT_EQ(Append(stream, 7, /*offset=*/0), grpc::UNAVAILABLE);

  EXPECT_EQ(Append(stream, 7, /*offset=*/0), grpc::ALREADY_EXISTS);
  EXPECT_THAT(Values(), ElementsAre(7));
}

TEST_F(ReadingsTest, AnInsertIdRepeatsAfter65Seconds) {
  Insert(7, "same");
  Insert(7, "same");
  EXPECT_THAT(Values(), ElementsAre(7));

  server().AdvanceClock(65s);
  Insert(7, "same");
  EXPECT_THAT(Values(), ElementsAre(7, 7));
}

TEST_F(ReadingsTest, ARowLeavesUnpartitioned) {
  Insert(7, "one");
  EXPECT_THAT(Values(kTable + "$__UNPARTITIONED__"), ElementsAre(7));

  server().AdvanceClock(30s);
  EXPECT_THAT(Values(kTable + "$__UNPARTITIONED__"), IsEmpty());
  EXPECT_THAT(Values(), ElementsAre(7));
}

}  // namespace
