#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tests/bench/load/load.h"
#include "tests/bench/load/network.h"

namespace sluice::bench {

// A run of messages, numbered from 0. A payload is a record of the message's id and a filler.
struct Traffic {
  Shape shape;
  bool protobuf = false;  // The record is binary, not JSON; its size must be 256.
  bool labelled = false;  // Every tenth message has the attribute `kind` = `drop`, the rest `keep`.

  void AppendPayload(std::string& out, int64_t id) const;
  // The id in a payload, once the whole of it has been checked.
  int64_t IdOf(std::string_view payload) const;
};

// The messages that have arrived.
class Ledger {
 public:
  explicit Ledger(const Traffic& traffic) : traffic_(traffic) {}

  // Checks a payload and returns its id.
  int64_t Record(std::string_view payload);
  // Requires that the messages that arrived are the first `sent`, less those filtered by label.
  void CheckComplete(int64_t sent) const;

  int64_t Expected(int64_t sent) const { return traffic_.labelled ? sent - sent / 10 : sent; }
  int64_t distinct() const { return distinct_; }
  int deliveries(int64_t id) const {
    return id < std::ssize(deliveries_by_id_) ? deliveries_by_id_[id] : 0;
  }

 private:
  Traffic traffic_;
  std::vector<uint8_t> deliveries_by_id_;
  int64_t distinct_ = 0;
};

// A new topic and its subscriptions, which are deleted with it. Settings are JSON members. It uses
// gRPC, which is all that some servers have.
class Topic {
 public:
  explicit Topic(std::shared_ptr<Channel> channel, std::string_view settings = "");
  explicit Topic(const Options& options, std::string_view settings = "")
      : Topic(std::make_shared<Channel>(options.grpc_port), settings) {}
  ~Topic();

  const std::string& name() const { return name_; }
  std::string Subscribe(std::string_view settings = "");
  // Leaves the topic and its subscriptions on the server.
  void Keep() { channel_ = nullptr; }

 private:
  std::shared_ptr<Channel> channel_;
  std::string name_;
  std::vector<std::string> subscriptions_;
};

// A PublishRequest of the batch that starts at `first_id`.
void WritePublishRequest(std::string& request, std::string_view topic, const Traffic& traffic,
                         int64_t first_id, std::string_view ordering_key = "");

// Publishes traffic over gRPC, four calls or one a connection at a time, until its budget is
// spent.
class Publisher {
 public:
  Publisher(const Options& options, const Topic& topic, const Traffic& traffic, Budget budget);

  // Starts what calls it can while fewer than `limit` messages have been sent. Returns whether all
  // publishing is over.
  bool Pump(int64_t limit = std::numeric_limits<int64_t>::max());
  void Finish();

  int64_t sent() const { return sent_; }

 private:
  void Publish(int lane);

  std::deque<Channel> channels_;
  std::string topic_;
  Traffic traffic_;
  Budget budget_;
  int lanes_;
  std::vector<int> idle_lanes_;
  std::vector<int64_t> batches_by_lane_;
  std::string request_;
  int64_t sent_ = 0;
};

struct Delivery {
  std::string_view message;  // A PubsubMessage in wire form.
  std::string_view data;
  std::string_view ordering_key;
  int attempt = 0;

  std::string_view Attribute(std::string_view key) const;
};

// Receives over gRPC and settles each response with unary calls, as the official clients do.
class Subscriber {
 public:
  enum class Verdict { kAck, kNack };
  using Handler = std::function<Verdict(const Delivery&)>;

  Subscriber(const Options& options, std::string subscription, Handler handler);
  // Acknowledges everything and records it in `ledger`.
  Subscriber(const Options& options, std::string subscription, Ledger& ledger);

  // Turns to another subscription, on the same connection.
  void Use(std::string subscription) { subscription_ = std::move(subscription); }
  // Opens a streaming pull with the official clients' default flow control.
  void Stream();
  // Makes one unary pull and waits until what it brought is settled.
  void Pull(int max_messages);

  bool settled() const { return unsettled_calls_ == 0; }

 private:
  void OnResponse(std::string_view response);
  void Settle(std::string_view method, std::string_view request);

  Channel channel_;
  std::string subscription_;
  Handler handler_;
  int unsettled_calls_ = 0;
};

}  // namespace sluice::bench
