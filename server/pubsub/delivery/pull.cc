#include "server/pubsub/delivery/pull.h"

#include "server/pubsub/delivery/disturbance.h"
#include "server/pubsub/limits.h"
#include "server/pubsub/resources/subscription.h"
#include "server/transport/method_table.h"

namespace sluice::pubsub {
namespace {

// Production allows 10 MB, but a plain gRPC channel, which is what users open to an emulator,
// refuses a response of more than 4 MiB.
constexpr int64_t kResponseBytes = 3 << 20;

// A consumer for one batch.
class WaitingPull final : public Consumer, public std::enable_shared_from_this<WaitingPull> {
 public:
  WaitingPull(std::shared_ptr<Subscription> subscription,
              std::shared_ptr<transport::UnaryCall> call, int64_t max_messages, absl::Duration wait)
      : subscription_(std::move(subscription)),
        call_(std::move(call)),
        max_messages_(max_messages),
        give_up_at_(subscription_->broker().runtime.real_clock.Now() + wait) {}

  bool gone() const { return !attached(); }

  std::string_view method() const override { return "Pull"; }

  std::optional<Demand> Want() override {
    return Demand{.messages = max_messages_,
                  .response_bytes = kResponseBytes,
                  .lease = absl::Seconds(subscription_->settings().ack_deadline_seconds())};
  }

  void OnNothing() override {
    Broker& broker = subscription_->broker();
    if (broker.runtime.real_clock.Now() >= give_up_at_) {
      broker.Defer([call = call_] { call->Reply(""); });
      subscription_->Remove(*this);
    } else if (!timer_) {
      timer_ =
          broker.Schedule(broker.runtime.real_clock, give_up_at_, *this, &WaitingPull::OnWaitOver);
    }
  }

  void Deliver(DeliveryBatch batch) override {
    MaybeDuplicate(*subscription_, *this, batch);
    call_->Reply(SerializeDeliveries(subscription_->id(), batch));
    Leave();
  }

  void End(const absl::Status& reason) override { call_->Reply(reason); }

  void Leave() {
    const Broker::Lock lock(subscription_->broker());
    subscription_->Remove(*this);
  }

 private:
  void OnWaitOver() { subscription_->broker().Wake(*subscription_); }

  const std::shared_ptr<Subscription> subscription_;
  const std::shared_ptr<transport::UnaryCall> call_;
  const int64_t max_messages_;
  const absl::Time give_up_at_;
  std::optional<Timer> timer_;
};

absl::StatusOr<std::shared_ptr<WaitingPull>> Start(
    Broker& broker, absl::Duration wait, const std::shared_ptr<transport::UnaryCall>& call) {
  ASSIGN_OR_RETURN(const auto request, transport::ParseRequest<v1::PullRequest>(call->request()));
  RETURN_IF_ERROR(limits::Check("max_messages", request.max_messages(), 1, INT32_MAX));
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  if (request.return_immediately()) wait = absl::ZeroDuration();
#pragma GCC diagnostic pop

  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const auto subscription, broker.subscriptions.Find(request.subscription()));
  auto pull = std::make_shared<WaitingPull>(
      subscription, call, std::min<int64_t>(request.max_messages(), limits::kMessagesPerCall),
      wait);
  RETURN_IF_ERROR(subscription->AddClient(pull));
  return pull;
}

}  // namespace

void Pull(Broker& broker, absl::Duration wait, const std::shared_ptr<transport::UnaryCall>& call) {
  const absl::StatusOr<std::shared_ptr<WaitingPull>> pull = Start(broker, wait, call);
  if (!pull.ok()) {
    call->Reply(pull.status());
    return;
  }
  call->OnCancel([weak = std::weak_ptr(*pull)] {
    if (const auto waiting = weak.lock()) waiting->Leave();
  });
}

}  // namespace sluice::pubsub
