// The limit that gRPC sets: Sluice's transport with handlers that check and store nothing. It takes
// the port as its one argument.
#include <mutex>
#include <string>

#include <google/cloud/bigquery/storage/v1/storage.pb.h>
#include <google/pubsub/v1/pubsub.pb.h>
#include <unistd.h>

#include "server/common/wire.h"
#include "server/transport/port.h"

namespace sluice::bench {
namespace {

namespace pubsub = google::pubsub::v1;
namespace write = google::cloud::bigquery::storage::v1;
using transport::Stream;
using transport::UnaryCall;

// Answers each request with `response`, or not at all if that is empty.
class Answerer final : public transport::StreamHandler {
 public:
  Answerer(std::shared_ptr<Stream> stream, std::string response)
      : stream_(std::move(stream)), response_(std::move(response)) {}

  void OnRequest(std::string_view /*request*/) override {
    if (!response_.empty()) stream_->Write(response_);
    stream_->Read();
  }
  void OnHalfClose() override { stream_->Finish(absl::OkStatus()); }
  void OnDrained() override {}
  void OnClosed() override {}

 private:
  const std::shared_ptr<Stream> stream_;
  const std::string response_;
};

// Passes what is published to the newest streaming pull, while that is open.
class Relay {
 public:
  void Open(const std::shared_ptr<Stream>& stream) {
    stream->Start(std::make_shared<Answerer>(stream, ""));
    const std::lock_guard lock(mutex_);
    subscriber_ = stream;
  }

  void Publish(UnaryCall& call) {
    const std::shared_ptr<Stream> stream = subscriber();
    std::string ids, deliveries;
    if (stream != nullptr) deliveries.reserve(2 * call.request().size());
    wire::Reader reader(call.request());
    for (wire::Field field; reader.Next(field);) {
      if (field.number != pubsub::PublishRequest::kMessagesFieldNumber) continue;
      wire::AppendBytesField(ids, pubsub::PublishResponse::kMessageIdsFieldNumber, kId);
      if (stream == nullptr) continue;
      wire::AppendBytesHeader(
          deliveries, pubsub::StreamingPullResponse::kReceivedMessagesFieldNumber,
          wire::BytesFieldSize(kId.size()) + wire::BytesFieldSize(field.bytes.size()));
      wire::AppendBytesField(deliveries, pubsub::ReceivedMessage::kAckIdFieldNumber, kId);
      wire::AppendBytesField(deliveries, pubsub::ReceivedMessage::kMessageFieldNumber, field.bytes);
    }
    if (stream != nullptr) stream->Write(std::move(deliveries));
    call.Reply(std::move(ids));
  }

 private:
  static constexpr std::string_view kId = "1";

  std::shared_ptr<Stream> subscriber() {
    const std::lock_guard lock(mutex_);
    return subscriber_.lock();
  }

  std::mutex mutex_;
  std::weak_ptr<Stream> subscriber_;
};

void AddMethods(transport::MethodTable& table, Relay& relay) {
  const std::string publisher = "google.pubsub.v1.Publisher";
  const std::string subscriber = "google.pubsub.v1.Subscriber";
  const std::string writer = "google.cloud.bigquery.storage.v1.BigQueryWrite";
  // Naming a message of each file links its descriptors in.
  pubsub::Topic::descriptor();
  write::AppendRowsResponse appended;
  appended.mutable_append_result();

  for (const std::string& service : {publisher, subscriber, writer}) {
    table.AddService(service, transport::MethodTable::Rest::kNone);
  }
  for (const std::string& method :
       {publisher + ".CreateTopic", publisher + ".DeleteTopic", subscriber + ".CreateSubscription",
        subscriber + ".DeleteSubscription", subscriber + ".Acknowledge"}) {
    table.AddUnary(method, [](const auto& call) { call->Reply(""); });
  }
  table.AddUnary(publisher + ".Publish", [&](const auto& call) { relay.Publish(*call); });
  table.AddStream(subscriber + ".StreamingPull", [&](const auto& stream) { relay.Open(stream); });
  table.AddStream(writer + ".AppendRows", [response = appended.SerializeAsString()](auto stream) {
    stream->Start(std::make_shared<Answerer>(stream, response));
  });
  table.AddHttp("*", "/**", [](const auto& call, const auto&) { call->Reply({.body = "{}"}); });
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) {
  sluice::transport::MethodTable table;
  sluice::bench::Relay relay;
  sluice::bench::AddMethods(table, relay);
  const auto number = static_cast<uint16_t>(argc > 1 ? std::stoi(argv[1]) : 8085);
  const auto port = sluice::transport::Port::Open({.number = number}, table);
  return port.ok() ? pause() : 1;
}
