#include "tests/bench/load/pubsub_client.h"

#include <charconv>
#include <numeric>

#include <google/protobuf/util/json_util.h>
#include <google/pubsub/v1/pubsub.pb.h>

#include "server/common/wire.h"

namespace sluice::bench {
namespace {

namespace v1 = google::pubsub::v1;
using Message = v1::PubsubMessage;

constexpr int kLanes = 4;
constexpr int kAckDeadlineSeconds = 60;
constexpr int kMapKey = 1;
constexpr int kMapValue = 2;

// Ids are written from this base, so that they all have ten digits.
constexpr int64_t kIdBase = 1'000'000'000;
constexpr size_t kIdSize = 10;

// payload := head id middle filler tail
struct Layout {
  std::string_view head, middle, tail;

  size_t FillerSize(size_t size) const {
    return size - head.size() - kIdSize - middle.size() - tail.size();
  }
};

const Layout& LayoutOf(const Traffic& traffic) {
  static constexpr Layout kJson = {R"({"id":")", R"(","body":")", R"("})"};
  // Two string fields, of 10 and 241 bytes.
  static constexpr Layout kProtobuf = {"\x0a\x0a", "\x12\xf1\x01", ""};
  static constexpr Layout kBare;
  if (traffic.protobuf) return kProtobuf;
  return traffic.shape.size < 32 ? kBare : kJson;
}

bool IsDropped(const Traffic& traffic, int64_t id) { return traffic.labelled && id % 10 == 9; }

template <typename Visit>
void ForEachField(std::string_view message, Visit visit) {
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) visit(field);
  Check(!reader.malformed(), "a response is not valid protobuf");
}

template <typename Request>
std::string FromJson(const auto&... members) {
  Request request;
  const absl::Status parsed =
      google::protobuf::util::JsonStringToMessage(absl::StrCat("{", members..., "}"), &request);
  Check(parsed.ok(), parsed.message());
  return request.SerializeAsString();
}

// A request whose first field names a resource.
std::string Naming(std::string_view resource) {
  std::string request;
  wire::AppendBytesField(request, 1, resource);
  return request;
}

int LanesFor(const Shape& shape) {
  const int lanes = std::max(kLanes, shape.connections);
  return shape.keys > 0 ? std::min(lanes, shape.keys) : lanes;
}

}  // namespace

void Traffic::AppendPayload(std::string& out, int64_t id) const {
  const Layout& layout = LayoutOf(*this);
  absl::StrAppend(&out, layout.head, kIdBase + id, layout.middle,
                  Filler(id, layout.FillerSize(shape.size)), layout.tail);
}

int64_t Traffic::IdOf(std::string_view payload) const {
  const Layout& layout = LayoutOf(*this);
  const size_t size = shape.size;
  Check(payload.size() == size, "a payload has ", payload.size(), " bytes, not ", size);
  const char* digits = payload.data() + layout.head.size();
  int64_t id = 0;
  std::from_chars(digits, digits + kIdSize, id);
  id -= kIdBase;
  const std::string_view rest = payload.substr(layout.head.size() + kIdSize);
  Check(id >= 0 && payload.starts_with(layout.head) && rest.starts_with(layout.middle) &&
            rest.substr(layout.middle.size()).starts_with(Filler(id, layout.FillerSize(size))) &&
            rest.ends_with(layout.tail),
        "a payload was changed: ", payload.substr(0, 80));
  return id;
}

int64_t Ledger::Record(std::string_view payload) {
  const int64_t id = traffic_.IdOf(payload);
  if (id >= std::ssize(deliveries_by_id_)) deliveries_by_id_.resize(2 * id + 1);
  if (deliveries_by_id_[id]++ == 0) ++distinct_;
  return id;
}

void Ledger::CheckComplete(int64_t sent) const {
  Check(distinct_ == Expected(sent), distinct_, " messages arrived, not ", Expected(sent));
  for (int64_t id = 0; id < sent; ++id) {
    Check(deliveries(id) > 0 || IsDropped(traffic_, id), "message ", id, " never arrived");
  }
}

Topic::Topic(std::shared_ptr<Channel> channel, std::string_view settings)
    : channel_(std::move(channel)), name_(absl::StrCat(kProject, "/topics/", UniqueId())) {
  channel_->Call("/google.pubsub.v1.Publisher/CreateTopic",
                 Naming(name_) + FromJson<v1::Topic>(settings));
}

Topic::~Topic() {
  // After an exception the server may be gone.
  if (channel_ == nullptr || std::uncaught_exceptions() > 0) return;
  for (const std::string& subscription : subscriptions_) {
    channel_->Call("/google.pubsub.v1.Subscriber/DeleteSubscription", Naming(subscription));
  }
  channel_->Call("/google.pubsub.v1.Publisher/DeleteTopic", Naming(name_));
}

std::string Topic::Subscribe(std::string_view settings) {
  v1::Subscription request;
  request.set_name(absl::StrCat(kProject, "/subscriptions/", UniqueId()));
  request.set_topic(name_);
  request.set_ack_deadline_seconds(kAckDeadlineSeconds);
  channel_->Call("/google.pubsub.v1.Subscriber/CreateSubscription",
                 request.SerializeAsString() + FromJson<v1::Subscription>(settings));
  return subscriptions_.emplace_back(request.name());
}

void WritePublishRequest(std::string& request, std::string_view topic, const Traffic& traffic,
                         int64_t first_id, std::string_view ordering_key) {
  request.clear();
  wire::AppendBytesField(request, v1::PublishRequest::kTopicFieldNumber, topic);
  std::string rest;
  for (int64_t id = first_id; id < first_id + traffic.shape.batch; ++id) {
    rest.clear();
    if (!ordering_key.empty()) {
      wire::AppendBytesField(rest, Message::kOrderingKeyFieldNumber, ordering_key);
    }
    if (traffic.labelled) {
      std::string entry;
      wire::AppendBytesField(entry, kMapKey, "kind");
      wire::AppendBytesField(entry, kMapValue, IsDropped(traffic, id) ? "drop" : "keep");
      wire::AppendBytesField(rest, Message::kAttributesFieldNumber, entry);
    }
    wire::AppendBytesHeader(request, v1::PublishRequest::kMessagesFieldNumber,
                            wire::BytesFieldSize(traffic.shape.size) + rest.size());
    wire::AppendBytesHeader(request, Message::kDataFieldNumber, traffic.shape.size);
    traffic.AppendPayload(request, id);
    request += rest;
  }
}

Publisher::Publisher(const Options& options, const Topic& topic, const Traffic& traffic,
                     Budget budget)
    : topic_(topic.name()),
      traffic_(traffic),
      budget_(budget),
      lanes_(LanesFor(traffic.shape)),
      idle_lanes_(lanes_),
      batches_by_lane_(lanes_) {
  while (std::ssize(channels_) < traffic.shape.connections) {
    channels_.emplace_back(options.grpc_port);
  }
  std::iota(idle_lanes_.begin(), idle_lanes_.end(), 0);
}

bool Publisher::Pump(int64_t limit) {
  while (!idle_lanes_.empty() && sent_ < limit && budget_.Allows(sent_)) {
    Publish(idle_lanes_.back());
    idle_lanes_.pop_back();
  }
  return std::ssize(idle_lanes_) == lanes_ && !budget_.Allows(sent_);
}

void Publisher::Finish() {
  RunUntil([this] { return Pump(); });
}

void Publisher::Publish(int lane) {
  const Shape& shape = traffic_.shape;
  // A key belongs to one lane, so that its batches cannot overtake each other.
  const std::string key =
      shape.keys > 0 ? absl::StrCat(batches_by_lane_[lane]++ * lanes_ % shape.keys + lane) : "";
  WritePublishRequest(request_, topic_, traffic_, sent_, key);
  sent_ += shape.batch;
  channels_[lane % channels_.size()].Start(
      "/google.pubsub.v1.Publisher/Publish", request_, [this, lane](std::string_view response) {
        int ids = 0;
        ForEachField(response, [&](const wire::Field&) { ++ids; });
        Check(ids == traffic_.shape.batch, "a publish returned ", ids, " ids");
        idle_lanes_.push_back(lane);
      });
}

std::string_view Delivery::Attribute(std::string_view key) const {
  std::string_view found;
  ForEachField(message, [&](const wire::Field& entry) {
    if (!entry.IsBytes(Message::kAttributesFieldNumber)) return;
    std::string_view name, value;
    ForEachField(entry.bytes, [&](const wire::Field& field) {
      (field.number == kMapKey ? name : value) = field.bytes;
    });
    if (name == key) found = value;
  });
  return found;
}

Subscriber::Subscriber(const Options& options, std::string subscription, Handler handler)
    : channel_(options.grpc_port),
      subscription_(std::move(subscription)),
      handler_(std::move(handler)) {}

Subscriber::Subscriber(const Options& options, std::string subscription, Ledger& ledger)
    : Subscriber(options, std::move(subscription), [&ledger](const Delivery& delivery) {
        ledger.Record(delivery.data);
        return Verdict::kAck;
      }) {}

void Subscriber::Stream() {
  v1::StreamingPullRequest request;
  request.set_subscription(subscription_);
  request.set_stream_ack_deadline_seconds(kAckDeadlineSeconds);
  request.set_max_outstanding_messages(1000);
  request.set_max_outstanding_bytes(100 << 20);
  const auto call = channel_.Open("/google.pubsub.v1.Subscriber/StreamingPull",
                                  [this](std::string_view response) { OnResponse(response); });
  channel_.Write(call, request.SerializeAsString());
}

void Subscriber::Pull(int max_messages) {
  v1::PullRequest request;
  request.set_subscription(subscription_);
  request.set_max_messages(max_messages);
  const std::string response =
      channel_.Call("/google.pubsub.v1.Subscriber/Pull", request.SerializeAsString());
  Check(!response.empty(), "a pull found nothing while messages were due");
  OnResponse(response);
  RunUntil([this] { return settled(); });
}

void Subscriber::OnResponse(std::string_view response) {
  static_assert(int{v1::PullResponse::kReceivedMessagesFieldNumber} ==
                int{v1::StreamingPullResponse::kReceivedMessagesFieldNumber});
  using Received = v1::ReceivedMessage;
  using Ack = v1::AcknowledgeRequest;
  using Nack = v1::ModifyAckDeadlineRequest;
  std::string acks, nacks;
  ForEachField(response, [&](const wire::Field& received) {
    if (!received.IsBytes(v1::PullResponse::kReceivedMessagesFieldNumber)) return;
    Delivery delivery;
    std::string_view ack_id;
    ForEachField(received.bytes, [&](const wire::Field& field) {
      if (field.number == Received::kAckIdFieldNumber) ack_id = field.bytes;
      if (field.number == Received::kMessageFieldNumber) delivery.message = field.bytes;
      if (field.number == Received::kDeliveryAttemptFieldNumber) delivery.attempt = field.scalar;
    });
    ForEachField(delivery.message, [&](const wire::Field& field) {
      if (field.number == Message::kDataFieldNumber) delivery.data = field.bytes;
      if (field.number == Message::kOrderingKeyFieldNumber) delivery.ordering_key = field.bytes;
    });
    if (handler_(delivery) == Verdict::kAck) {
      wire::AppendBytesField(acks, Ack::kAckIdsFieldNumber, ack_id);
    } else {
      wire::AppendBytesField(nacks, Nack::kAckIdsFieldNumber, ack_id);
    }
  });
  if (!acks.empty()) {
    wire::AppendBytesField(acks, Ack::kSubscriptionFieldNumber, subscription_);
    Settle("/google.pubsub.v1.Subscriber/Acknowledge", acks);
  }
  if (!nacks.empty()) {
    wire::AppendBytesField(nacks, Nack::kSubscriptionFieldNumber, subscription_);
    Settle("/google.pubsub.v1.Subscriber/ModifyAckDeadline", nacks);
  }
}

void Subscriber::Settle(std::string_view method, std::string_view request) {
  ++unsettled_calls_;
  channel_.Start(method, request, [this](std::string_view) { --unsettled_calls_; });
}

}  // namespace sluice::bench
