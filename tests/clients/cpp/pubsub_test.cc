#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include <gmock/gmock.h>
#include <google/cloud/pubsub/admin/subscription_admin_client.h>
#include <google/cloud/pubsub/admin/topic_admin_client.h>
#include <google/cloud/pubsub/options.h>
#include <google/cloud/pubsub/publisher.h>
#include <google/cloud/pubsub/subscriber.h>
#include <google/protobuf/text_format.h>

#include "sluice/testing.h"
#include "tests/clients/cpp/connect.h"

namespace sluice::test {
namespace {

namespace admin = google::cloud::pubsub_admin;
namespace pubsub = google::cloud::pubsub;
using google::cloud::Options;
using google::cloud::StatusCode;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// A running subscriber whose messages the test takes one at a time.
class Inbox {
 public:
  struct Delivery {
    pubsub::Message message;
    pubsub::ExactlyOnceAckHandler handler;
  };

  explicit Inbox(pubsub::Subscriber subscriber)
      : subscriber_(std::move(subscriber)),
        session_(subscriber_.Subscribe(
            [this](const pubsub::Message& message, pubsub::ExactlyOnceAckHandler handler) {
              const std::scoped_lock lock(mutex_);
              if (!closed_) deliveries_.push_back({message, std::move(handler)});
              arrived_.notify_one();
            })) {}

  ~Inbox() {
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    deliveries_.clear();
    session_.cancel();
    session_.wait();
  }

  Delivery Take() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, std::chrono::seconds(30), [&] { return !deliveries_.empty(); })) {
      throw std::runtime_error("No message arrived");
    }
    Delivery delivery = std::move(deliveries_.front());
    deliveries_.pop_front();
    return delivery;
  }

  pubsub::Message TakeAndAck() {
    Delivery delivery = Take();
    EXPECT_EQ(std::move(delivery.handler).ack().get(), google::cloud::Status());
    return std::move(delivery.message);
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Delivery> deliveries_;
  bool closed_ = false;
  pubsub::Subscriber subscriber_;
  google::cloud::future<google::cloud::Status> session_;
};

class PubSubTest : public client::ServerTest {
 protected:
  // Creates the topic and its subscription, with settings in protobuf's text format.
  void Create(const std::string& subscription_settings = "",
              const std::string& topic_settings = "") {
    auto topic = Parse<google::pubsub::v1::Topic>(topic_settings);
    topic.set_name(topic_.FullName());
    topics_.CreateTopic(topic).value();
    auto subscription = Parse<google::pubsub::v1::Subscription>(subscription_settings);
    subscription.set_name(subscription_.FullName());
    subscription.set_topic(topic.name());
    subscriptions_.CreateSubscription(subscription).value();
  }

  pubsub::Subscriber Subscriber(std::int64_t max_outstanding = 1000) const {
    return pubsub::Subscriber(pubsub::MakeSubscriberConnection(
        subscription_,
        Options(options_)
            .set<pubsub::MaxConcurrencyOption>(8)
            .set<pubsub::MaxOutstandingMessagesOption>(max_outstanding)
            .set<pubsub::ShutdownPollingPeriodOption>(std::chrono::milliseconds(10))));
  }

  static pubsub::MessageBuilder Message(const std::string& text) {
    return pubsub::MessageBuilder().SetData(text);
  }

  google::cloud::StatusOr<std::string> Publish(pubsub::MessageBuilder message) {
    return publisher_.Publish(std::move(message).Build()).get();
  }

  const Options options_ = SluiceOptions(server().address());
  const pubsub::Topic topic_{"cpp", "orders"};
  const pubsub::Subscription subscription_{"cpp", "billing"};
  admin::TopicAdminClient topics_{admin::MakeTopicAdminConnection(options_)};
  admin::SubscriptionAdminClient subscriptions_{admin::MakeSubscriptionAdminConnection(options_)};
  pubsub::Publisher publisher_{pubsub::MakePublisherConnection(
      topic_, Options(options_).set<pubsub::MessageOrderingOption>(true))};
};

TEST_F(PubSubTest, ResourcesAreUpdatedListedAndDeleted) {
  Create();
  auto subscription = subscriptions_.GetSubscription(subscription_.FullName()).value();
  subscription.set_ack_deadline_seconds(30);
  const auto mask = Parse<google::protobuf::FieldMask>("paths: 'ack_deadline_seconds'");
  subscriptions_.UpdateSubscription(subscription, mask).value();
  EXPECT_TRUE(topics_.DeleteTopic(topic_.FullName()).ok());
  server().Restart();

  subscription = subscriptions_.ListSubscriptions("projects/cpp").begin()->value();
  EXPECT_EQ(subscription.ack_deadline_seconds(), 30);
  EXPECT_EQ(subscription.topic(), "_deleted-topic_");
}

TEST_F(PubSubTest, ErrorsCarryTheirCodes) {
  EXPECT_EQ(Publish(Message("a")).status().code(), StatusCode::kNotFound);
  EXPECT_EQ(Subscriber().Subscribe([](const pubsub::Message&, pubsub::AckHandler) {}).get().code(),
            StatusCode::kNotFound);
  Create();
  EXPECT_EQ(topics_.CreateTopic(topic_.FullName()).status().code(), StatusCode::kAlreadyExists);
  EXPECT_EQ(topics_.CreateTopic("orders").status().code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(Publish(Message("")).status().code(), StatusCode::kInvalidArgument);
}

TEST_F(PubSubTest, EachKeyArrivesInOrderUnderFlowControl) {
  Create("enable_message_ordering: true");
  Inbox inbox(Subscriber(/*max_outstanding=*/10));
  std::map<std::string, std::vector<std::string>> sent, received;
  for (int i = 0; i < 300; ++i) {
    const std::string key = std::to_string(i % 3);
    sent[key].push_back(std::to_string(i));
    publisher_.Publish(Message(sent[key].back()).SetOrderingKey(key).Build());
  }
  for (int i = 0; i < 300; ++i) {
    const pubsub::Message message = inbox.TakeAndAck();
    received[message.ordering_key()].push_back(message.data());
  }
  EXPECT_EQ(received, sent);
}

TEST_F(PubSubTest, AMessageReturnsAfterANackAndACrash) {
  Create();
  const std::string id = Publish(Message("a")).value();
  Inbox inbox(Subscriber());
  inbox.Take().handler.nack().get();
  const Inbox::Delivery held = inbox.Take();
  EXPECT_EQ(held.message.message_id(), id);
  server().Restart();
  EXPECT_EQ(inbox.Take().message.message_id(), id);
}

TEST_F(PubSubTest, AUnaryPullGetsWhatPassesTheTransformAndTheFilter) {
  Create("filter: 'attributes:keep'", R"pb(
    message_transforms {
      javascript_udf {
        function_name: "shout"
        code: "function shout(m) { m.data = m.data.toUpperCase(); return m; }"
      }
    })pb");
  Publish(Message("dropped")).value();
  Publish(Message("kept").SetAttribute("keep", "")).value();
  pubsub::Subscriber subscriber = Subscriber();
  auto response = subscriber.Pull().value();
  EXPECT_EQ(response.message.data(), "KEPT");
  EXPECT_EQ(std::move(response.handler).ack().get(), google::cloud::Status());
}

TEST_F(PubSubTest, AnExactlyOnceAckIsConfirmedOrRefused) {
  Create("enable_exactly_once_delivery: true");
  Publish(Message("a")).value();
  Inbox inbox(Subscriber());
  Inbox::Delivery lapsed = inbox.Take();
  server().AdvanceClock(std::chrono::seconds(601));
  EXPECT_EQ(inbox.TakeAndAck().data(), "a");
  EXPECT_EQ(std::move(lapsed.handler).ack().get().code(), StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace sluice::test
