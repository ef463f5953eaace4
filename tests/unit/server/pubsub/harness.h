#pragma once

#include <memory>
#include <string>

#include <absl/time/clock.h>
#include <google/protobuf/empty.pb.h>
#include <google/pubsub/v1/pubsub.pb.h>

#include "server/pubsub/module.h"
#include "server/pubsub/object_sink.h"
#include "server/pubsub/table_sink.h"
#include "tests/support/fake_calls.h"
#include "tests/support/temporary_store.h"

namespace sluice::pubsub {

namespace v1 = google::pubsub::v1;

// The Pub/Sub module on a real store, with both clocks frozen.
class Harness {
 public:
  Harness() { Start(absl::Now() + absl::Hours(1)); }
  ~Harness() { runtime_->Stop(); }

  // As after a crash: the module gets no chance to save anything.
  void Restart() {
    const absl::Time time = now();
    runtime_->Stop();
    module_.reset();
    store_.Reopen();
    Start(time);
  }

  absl::Time now() const { return runtime_->clock.Now(); }
  void Advance(absl::Duration duration) { runtime_->Advance(duration); }
  // Lets housekeeping run.
  void PassRealTime() { runtime_->real_clock.Advance(absl::Seconds(1)); }
  const storage::Store& store() const { return *store_; }
  const transport::MethodTable& table() const { return *table_; }

  // `method` is as in "Publisher.Publish".
  template <typename Response = google::protobuf::Empty>
  absl::StatusOr<Response> Call(std::string_view method, const google::protobuf::Message& request) {
    const auto call = testing::FakeUnaryCall::Send(
        *table_, absl::StrCat("google.pubsub.v1.", method), request.SerializeAsString());
    runtime_->workers.Drain();
    return call->Parsed<Response>();
  }

  void CreateTopic(std::string_view name) {
    v1::Topic topic;
    topic.set_name(name);
    std::ignore = Call<v1::Topic>("Publisher.CreateTopic", topic).value();
  }

  void CreateSubscription(std::string_view name, std::string_view topic,
                          v1::Subscription settings = {}) {
    settings.set_name(name);
    settings.set_topic(topic);
    std::ignore = Call<v1::Subscription>("Subscriber.CreateSubscription", settings).value();
  }

  v1::PullResponse Pull(std::string_view subscription, int max_messages = 1000) {
    v1::PullRequest request;
    request.set_subscription(subscription);
    request.set_max_messages(max_messages);
    return Call<v1::PullResponse>("Subscriber.Pull", request).value();
  }

  absl::Status Acknowledge(std::string_view subscription, const std::vector<std::string>& ids) {
    v1::AcknowledgeRequest request;
    request.set_subscription(subscription);
    request.mutable_ack_ids()->Add(ids.begin(), ids.end());
    return Call("Subscriber.Acknowledge", request).status();
  }

  absl::Status SetDeadline(std::string_view subscription, const std::vector<std::string>& ids,
                           int seconds) {
    v1::ModifyAckDeadlineRequest request;
    request.set_subscription(subscription);
    request.mutable_ack_ids()->Add(ids.begin(), ids.end());
    request.set_ack_deadline_seconds(seconds);
    return Call("Subscriber.ModifyAckDeadline", request).status();
  }

 private:
  struct NoDestinations : TableSink, ObjectSink {
    absl::StatusOr<std::unique_ptr<Object>> Create(const std::string& bucket,
                                                   const std::string& /*name*/,
                                                   std::string_view /*avro_schema*/) override {
      return absl::NotFoundError(bucket);
    }

    absl::StatusOr<std::unique_ptr<Append>> Begin(std::string_view /*project*/,
                                                  std::string_view /*dataset*/,
                                                  std::string_view table,
                                                  bool /*drop_unknown_fields*/) override {
      return absl::NotFoundError(table);
    }
  };

  void Start(absl::Time time) {
    table_ = std::make_unique<transport::MethodTable>();
    runtime_ = std::make_unique<Runtime>();
    runtime_->clock.Freeze();
    runtime_->real_clock.Freeze();
    runtime_->clock.Advance(time - now());
    module_ = std::make_unique<Module>(Module::Options{*store_, *runtime_, destinations_,
                                                       destinations_, absl::ZeroDuration(), false});
    if (!module_->Load().ok()) std::abort();
    module_->Register(*table_);
  }

  testing::TemporaryStore store_;
  NoDestinations destinations_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Module> module_;
  std::unique_ptr<transport::MethodTable> table_;
};

}  // namespace sluice::pubsub
