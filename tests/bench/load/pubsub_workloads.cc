#include <algorithm>
#include <deque>
#include <span>

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <simdjson.h>

#include "tests/bench/load/load.h"
#include "tests/bench/load/pubsub_client.h"

namespace sluice::bench {
namespace {

using Verdict = Subscriber::Verdict;
using Inspector = std::function<void(const Delivery&, int64_t id, const Ledger&)>;

// How many batches publishing may run ahead of receiving. It bounds the time that a slow server
// needs to catch up, and is twice what a subscriber's flow control lets through.
constexpr int kBatchesAhead = 20;

// The do-nothing server drops what is published before a stream is open.
constexpr std::chrono::milliseconds kTimeToOpenStreams(50);

constexpr std::string_view kOrdering = R"("enableMessageOrdering": true)";

constexpr std::string_view kTransform = R"("messageTransforms": [{"javascriptUdf": {
  "functionName": "tag",
  "code": "function tag(m) { m.attributes = {id: m.data.slice(7, 17)}; return m; }"}}])";

constexpr std::string_view kAvroSchema = R"({"type": "AVRO", "definition":
  "{\"type\": \"record\", \"name\": \"Event\", \"fields\": [{\"name\": \"id\", \"type\": \"string\"}, {\"name\": \"body\", \"type\": \"string\"}]}"})";

constexpr std::string_view kProtobufSchema = R"({"type": "PROTOCOL_BUFFER", "definition":
  "syntax = \"proto3\"; message Event { string id = 1; string body = 2; }"})";

// Publishes until the budget is spent and each ledger holds it all. The unit is a delivery.
Figures Flow(const Options& options, const Topic& topic, const Traffic& traffic,
             std::span<const Ledger> ledgers, const std::function<bool()>& settled) {
  const int ahead = std::max(kBatchesAhead * traffic.shape.batch, traffic.shape.connections);
  RunFor(kTimeToOpenStreams);
  Publisher publisher(options, topic, traffic, Budget(options));
  const Meter meter(options);
  const Ledger& last = ledgers.back();
  RunUntil([&] {
    const int64_t expected = last.Expected(publisher.sent());
    return publisher.Pump(publisher.sent() - (expected - last.distinct()) + ahead) &&
           std::ranges::all_of(ledgers,
                               [&](const Ledger& each) { return each.distinct() == expected; }) &&
           settled();
  });
  const Figures figures = meter.Read(last.distinct() * ledgers.size());
  for (const Ledger& ledger : ledgers) ledger.CheckComplete(publisher.sent());
  return figures;
}

// Streams a backlog of `count` messages.
void Drain(const Options& options, const std::string& subscription, int64_t count) {
  Ledger ledger({options.shape});
  Subscriber subscriber(options, subscription, ledger);
  subscriber.Stream();
  RunUntil([&] { return ledger.distinct() >= count && subscriber.settled(); });
  ledger.CheckComplete(count);
}

// Pulls a backlog of `count` messages.
void PullAll(const Options& options, const std::string& subscription, int64_t count, int batch) {
  Ledger ledger({options.shape});
  Subscriber subscriber(options, subscription, ledger);
  while (ledger.distinct() < count) subscriber.Pull(batch);
  ledger.CheckComplete(count);
}

// Publishes the whole count, however long it takes.
int64_t Fill(const Options& options, const Topic& topic) {
  Publisher publisher(options, topic, {options.shape}, Budget(options.count));
  publisher.Finish();
  return publisher.sent();
}

struct Scenario {
  Traffic traffic;  // Its shape comes from the options.
  std::string topic_settings;
  std::string subscription_settings;
  Inspector inspect;
};

Figures Stream(const Options& options, Scenario scenario) {
  scenario.traffic.shape = options.shape;
  Topic topic(options, scenario.topic_settings);
  std::vector<Ledger> ledgers(options.shape.subscriptions, Ledger(scenario.traffic));
  std::deque<Subscriber> subscribers;
  for (Ledger& ledger : ledgers) {
    const auto receive = [&](const Delivery& delivery) {
      const int64_t id = ledger.Record(delivery.data);
      if (scenario.inspect) scenario.inspect(delivery, id, ledger);
      return Verdict::kAck;
    };
    subscribers.emplace_back(options, topic.Subscribe(scenario.subscription_settings), receive)
        .Stream();
  }
  return Flow(options, topic, scenario.traffic, ledgers,
              [&] { return std::ranges::all_of(subscribers, &Subscriber::settled); });
}

Figures ExactlyOnce(const Options& options) {
  return Stream(options, {.subscription_settings = R"("enableExactlyOnceDelivery": true)",
                          .inspect = [](const Delivery&, int64_t id, const Ledger& ledger) {
                            Check(ledger.deliveries(id) == 1, "message ", id, " arrived twice");
                          }});
}

Figures Filtered(const Options& options) {
  return Stream(options, {.traffic = {.labelled = true},
                          .subscription_settings = R"("filter": "attributes.kind = \"keep\"")",
                          .inspect = [](const Delivery& delivery, int64_t id, const Ledger&) {
                            Check(delivery.Attribute("kind") == "keep", id, " passed the filter");
                          }});
}

Figures Ordered(const Options& options) {
  std::map<std::string, int64_t> next_id_by_key;
  auto current = next_id_by_key.end();
  return Stream(options, {.subscription_settings = std::string(kOrdering),
                          .inspect = [&](const Delivery& delivery, int64_t id, const Ledger&) {
                            const std::string_view key = delivery.ordering_key;
                            if (current == next_id_by_key.end() || current->first != key) {
                              current = next_id_by_key.try_emplace(std::string(key)).first;
                            }
                            Check(!key.empty() && id >= current->second, id, " is out of order");
                            current->second = id + 1;
                          }});
}

Figures Transformed(const Options& options, std::string Scenario::* settings) {
  Scenario scenario = {.inspect = [](const Delivery& delivery, int64_t id, const Ledger&) {
    Check(delivery.Attribute("id") == delivery.data.substr(7, 10), id, " was not transformed");
  }};
  scenario.*settings = kTransform;
  return Stream(options, scenario);
}

Figures WithSchema(const Options& options, bool protobuf) {
  const std::string id = UniqueId();
  const std::string_view encoding = protobuf ? "BINARY" : "JSON";
  RestClient(options.rest_port)
      .Send("POST", absl::StrCat("/v1/", kProject, "/schemas?schemaId=", id),
            protobuf ? kProtobufSchema : kAvroSchema);
  return Stream(options, {.traffic = {.protobuf = protobuf},
                          .topic_settings = absl::StrFormat(
                              R"("schemaSettings": {"schema": "%s/schemas/%s", "encoding": "%s"})",
                              kProject, id, encoding),
                          .inspect = [&](const Delivery& delivery, int64_t message, const Ledger&) {
                            Check(delivery.Attribute("googclient_schemaencoding") == encoding,
                                  message, " was not validated");
                          }});
}

// Publishes at a steady pace that does not wait for receipt: a server that polls would otherwise
// always be caught at the worst moment of its cycle.
Figures Latency(const Options& options) {
  const Traffic traffic = {.shape = {.batch = 1}};
  Topic topic(options);
  Ledger ledger(traffic);
  std::vector<Stopwatch> watch_by_id;
  std::vector<double> latencies;
  Subscriber subscriber(options, topic.Subscribe(), [&](const Delivery& delivery) {
    latencies.push_back(watch_by_id.at(ledger.Record(delivery.data)).seconds());
    return Verdict::kAck;
  });
  subscriber.Stream();
  RunFor(kTimeToOpenStreams);
  Publisher publisher(options, topic, traffic, Budget(options));
  while (!publisher.Pump(publisher.sent() + 1)) {
    watch_by_id.resize(publisher.sent());
    RunFor(std::chrono::milliseconds(5));
  }
  RunUntil([&] { return ledger.distinct() >= publisher.sent() && subscriber.settled(); });
  ledger.CheckComplete(publisher.sent());
  return Percentiles(std::move(latencies));
}

Figures Publish(const Options& options) {
  Topic topic(options);
  const std::string subscription = topic.Subscribe();
  Publisher publisher(options, topic, {options.shape}, Budget(options));
  const Meter meter(options);
  publisher.Finish();
  const Figures figures = meter.Read(publisher.sent());
  if (options.stores) PullAll(options, subscription, publisher.sent(), 1000);
  return figures;
}

Figures Pull(const Options& options) {
  Topic topic(options);
  const std::string subscription = topic.Subscribe(options.shape.keys > 0 ? kOrdering : "");
  const int64_t count = Fill(options, topic);
  const Meter meter(options);
  PullAll(options, subscription, count, 100);
  return meter.Read(count);
}

Figures CreateAndDelete(const Options& options) {
  const auto channel = std::make_shared<Channel>(options.grpc_port);
  const Budget budget(options);
  const Meter meter(options);
  int64_t cycles = 0;
  for (; budget.Allows(cycles); ++cycles) Topic(channel).Subscribe();
  return meter.Read(cycles);
}

// Sets up all the topics, passes one message through each, and deletes them.
Figures ManyTopics(const Options& options) {
  const Traffic traffic = {.shape = {.batch = 1}};
  const auto channel = std::make_shared<Channel>(options.grpc_port);
  Ledger ledger(traffic);
  Subscriber subscriber(options, "", ledger);
  const Meter meter(options);
  std::deque<Topic> topics;
  std::vector<std::string> subscriptions(options.count);
  for (std::string& name : subscriptions) name = topics.emplace_back(channel).Subscribe();
  std::string request;
  for (int64_t id = 0; id < options.count; ++id) {
    WritePublishRequest(request, topics[id].name(), traffic, id);
    channel->Call("/google.pubsub.v1.Publisher/Publish", request);
  }
  for (const std::string& subscription : subscriptions) {
    subscriber.Use(subscription);
    subscriber.Pull(1);
  }
  topics.clear();
  ledger.CheckComplete(options.count);
  return meter.Read(options.count);
}

Figures RestPublish(const Options& options) {
  const Traffic traffic;
  Topic topic(options);
  const std::string subscription = topic.Subscribe();
  std::vector<std::string> bodies;
  for (int64_t id = 0; id < options.count;) {
    std::string& body = bodies.emplace_back(R"({"messages":[)");
    for (int i = 0; i < traffic.shape.batch; ++i) {
      std::string payload;
      traffic.AppendPayload(payload, id++);
      absl::StrAppend(&body, i > 0 ? "," : "", R"({"data":")", absl::Base64Escape(payload), "\"}");
    }
    body += "]}";
  }
  RestClient rest(options.rest_port);
  const std::string path = absl::StrCat("/v1/", topic.name(), ":publish");
  const Budget budget(options);
  const Meter meter(options);
  int64_t sent = 0;
  for (; budget.Allows(sent); sent += traffic.shape.batch) {
    rest.Send("POST", path, bodies[sent / traffic.shape.batch]);
  }
  const Figures figures = meter.Read(sent);
  PullAll(options, subscription, sent, 1000);
  return figures;
}

void RecordBase64(Ledger& ledger, std::string_view data) {
  std::string payload;
  Check(absl::Base64Unescape(data, &payload), "a payload is not base64");
  ledger.Record(payload);
}

Figures RestPull(const Options& options) {
  Topic topic(options);
  const std::string path = "/v1/" + topic.Subscribe();
  const int64_t count = Fill(options, topic);
  RestClient rest(options.rest_port);
  simdjson::dom::parser parser;
  std::vector<std::string> encoded_payloads;
  const Meter meter(options);
  while (std::ssize(encoded_payloads) < count) {
    const std::string response = rest.Send("POST", path + ":pull", R"({"maxMessages":100})");
    std::string acks = R"({"ackIds":[)";
    for (const auto received : parser.parse(response)["receivedMessages"].get_array()) {
      encoded_payloads.emplace_back(std::string_view(received["message"]["data"]));
      absl::StrAppend(&acks, "\"", std::string_view(received["ackId"]), "\",");
    }
    acks.back() = ']';
    rest.Send("POST", path + ":acknowledge", acks + "}");
  }
  const Figures figures = meter.Read(count);
  Ledger ledger({});
  for (const std::string& data : encoded_payloads) RecordBase64(ledger, data);
  ledger.CheckComplete(count);
  return figures;
}

Figures Push(const Options& options) {
  Ledger ledger({});
  simdjson::dom::parser parser;
  const int port = ServePushes([&](std::string_view body) {
    RecordBase64(ledger, parser.parse(body.data(), body.size())["message"]["data"]);
  });
  Topic topic(options);
  topic.Subscribe(
      absl::StrFormat(R"("pushConfig": {"pushEndpoint": "http://127.0.0.1:%d/"})", port));
  return Flow(options, topic, {}, {&ledger, 1}, [] { return true; });
}

Figures DeadLetters(const Options& options) {
  constexpr int kAttempts = 5;
  Topic dead_letters(options);
  Topic topic(options);
  Ledger refused({}), forwarded({});
  Subscriber refuser(
      options,
      topic.Subscribe(absl::StrFormat(
          R"("deadLetterPolicy": {"deadLetterTopic": "%s", "maxDeliveryAttempts": %d})",
          dead_letters.name(), kAttempts)),
      [&](const Delivery& delivery) {
        const int64_t id = refused.Record(delivery.data);
        Check(delivery.attempt == refused.deliveries(id), id, " has the wrong attempt count");
        return Verdict::kNack;
      });
  Subscriber collector(options, dead_letters.Subscribe(), [&](const Delivery& delivery) {
    const int64_t id = forwarded.Record(delivery.data);
    Check(refused.deliveries(id) == kAttempts, "message ", id, " was not forwarded after exactly ",
          kAttempts, " attempts");
    return Verdict::kAck;
  });
  refuser.Stream();
  collector.Stream();
  return Flow(options, topic, {}, {&forwarded, 1},
              [&] { return refuser.settled() && collector.settled(); });
}

Figures Retries(const Options& options) {
  constexpr double kBackoffSeconds = 0.001;
  Topic topic(options);
  Ledger seen({}), accepted({});
  std::vector<Stopwatch> since_nack_by_id(options.count + Shape().batch);
  Subscriber subscriber(
      options,
      topic.Subscribe(
          absl::StrFormat(R"("retryPolicy": {"minimumBackoff": "%.3fs"})", kBackoffSeconds)),
      [&](const Delivery& delivery) {
        const int64_t id = seen.Record(delivery.data);
        if (seen.deliveries(id) == 1) {
          since_nack_by_id.at(id) = {};
          return Verdict::kNack;
        }
        Check(since_nack_by_id[id].seconds() >= kBackoffSeconds, id, " came back too early");
        accepted.Record(delivery.data);
        return Verdict::kAck;
      });
  subscriber.Stream();
  return Flow(options, topic, {}, {&accepted, 1}, [&] { return subscriber.settled(); });
}

// Times a seek back over acknowledged messages together with their second delivery.
Figures Seek(const Options& options, bool to_snapshot) {
  Topic topic(options);
  RestClient rest(options.rest_port);
  const std::string subscription =
      topic.Subscribe(to_snapshot ? "" : R"("retainAckedMessages": true)");
  std::string target = R"({"time": "2020-01-01T00:00:00Z"})";
  const std::string snapshot = absl::StrCat(kProject, "/snapshots/", UniqueId());
  if (to_snapshot) {
    rest.Send("PUT", "/v1/" + snapshot, absl::StrFormat(R"({"subscription": "%s"})", subscription));
    target = absl::StrFormat(R"({"snapshot": "%s"})", snapshot);
  }
  const int64_t count = Fill(options, topic);
  PullAll(options, subscription, count, 1000);
  const Meter meter(options);
  rest.Send("POST", absl::StrCat("/v1/", subscription, ":seek"), target);
  PullAll(options, subscription, count, 1000);
  const Figures figures = meter.Read(count);
  if (to_snapshot) rest.Send("DELETE", "/v1/" + snapshot);
  return figures;
}

Figures FanOut(const Options& options) {
  Topic topic(options);
  std::vector<std::string> subscriptions(100);
  for (std::string& subscription : subscriptions) subscription = topic.Subscribe();
  const double disk_before = ServerDiskBytes(options);
  const int64_t count = Fill(options, topic);
  const double stored = ServerDiskBytes(options) - disk_before;
  const Meter meter(options);
  for (const std::string& name : subscriptions) Drain(options, name, count);
  Figures figures = meter.Read(count * std::ssize(subscriptions));
  figures["copies"] = stored / (count * options.shape.size);
  return figures;
}

Figures Backlog(const Options& options) {
  Topic topic(options);
  const std::string subscription = topic.Subscribe();
  const double memory_before = ServerMemory(options, "VmRSS");
  const int64_t count = Fill(options, topic);
  const Meter meter(options);
  Drain(options, subscription, count);
  Figures figures = meter.Read(count);
  figures["mebibytes"] = ServerMemory(options, "VmHWM") - memory_before;
  return figures;
}

// Leaves a backlog for a restart to find.
Figures LeaveBacklog(const Options& options) {
  Topic topic(options);
  topic.Subscribe();
  topic.Keep();
  const Meter meter(options);
  return meter.Read(Fill(options, topic));
}

}  // namespace

Workloads PubSubWorkloads() {
  return {{"stream", With(Stream, Scenario{})},
          {"latency", Latency},
          {"publish", Publish},
          {"create-delete", CreateAndDelete},
          {"topics", ManyTopics},
          {"leave-backlog", LeaveBacklog},
          {"pull", Pull},
          {"rest-publish", RestPublish},
          {"rest-pull", RestPull},
          {"push", Push},
          {"exactly-once", ExactlyOnce},
          {"filtered", Filtered},
          {"ordered", Ordered},
          {"topic-transform", With(Transformed, &Scenario::topic_settings)},
          {"subscription-transform", With(Transformed, &Scenario::subscription_settings)},
          {"avro-schema", With(WithSchema, false)},
          {"protobuf-schema", With(WithSchema, true)},
          {"dead-letters", DeadLetters},
          {"retries", Retries},
          {"seek-time", With(Seek, false)},
          {"seek-snapshot", With(Seek, true)},
          {"fan-out", FanOut},
          {"backlog", Backlog}};
}

}  // namespace sluice::bench
