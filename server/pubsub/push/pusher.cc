#include "server/pubsub/push/pusher.h"

#include "server/pubsub/delivery/disturbance.h"
#include "server/pubsub/push/pace.h"
#include "server/pubsub/push/push_format.h"
#include "server/pubsub/resources/subscription.h"

namespace sluice::pubsub {
namespace {

constexpr int64_t kMostBytesOut = 64 << 20;
// A request is given up just before its lease lapses, so that its retry never overlaps it.
constexpr absl::Duration kTimeoutMargin = absl::Milliseconds(50);

bool IsAck(int status) {
  return status == 102 || (status >= 200 && status <= 202) || status == 204;
}

class PushConsumer final : public Consumer, public std::enable_shared_from_this<PushConsumer> {
 public:
  PushConsumer(Subscription& subscription, TokenSigner& signer, HttpSender& sender)
      : subscription_(subscription.shared_from_this()),
        broker_(subscription.broker()),
        name_(subscription.name()),
        config_(subscription.settings().push_config()),
        signer_(signer),
        sender_(sender) {}

  bool gone() const { return !attached(); }

  std::string_view method() const override { return DeliveryFaults::kPush; }

  std::optional<Demand> Want() override {
    const Demand demand = {.messages = pace_.window() - outstanding().messages,
                           .bytes = kMostBytesOut - outstanding().bytes,
                           .lease = ack_deadline(),
                           .one_per_key = true,
                           // Or a few messages that always fail would hold up all the others.
                           .start_at = pace_.stuck() ? after_last_sent_ : 0};
    const bool paused = broker_.runtime.clock.Now() < pace_.paused_until();
    if (paused || demand.messages <= 0 || demand.bytes <= 0) return std::nullopt;
    return demand;
  }

  void Deliver(DeliveryBatch batch) override {
    if (!config_.has_oidc_token() || broker_.runtime.real_clock.Now() < renew_token_at_) {
      return Send(batch, absl::OkStatus());
    }
    broker_.runtime.workers.Post([self = shared_from_this(), batch = std::move(batch)] {
      self->Send(batch, self->RenewToken());
    });
  }

  void End(const absl::Status& /*reason*/) override {}

 private:
  absl::Duration ack_deadline() const {
    return absl::Seconds(subscription_->settings().ack_deadline_seconds());
  }

  // Tokens are on real time, because that is what their receivers check them against.
  absl::Status RenewToken() {
    const v1::PushConfig::OidcToken& wanted = config_.oidc_token();
    const absl::Time now = broker_.runtime.real_clock.Now();
    ASSIGN_OR_RETURN(
        token_,
        signer_.Sign(wanted.service_account_email(),
                     wanted.audience().empty() ? config_.push_endpoint() : wanted.audience(), now));
    renew_token_at_ = now + TokenSigner::kLifetime / 2;
    return absl::OkStatus();
  }

  void Send(const DeliveryBatch& batch, const absl::Status& signed_token) {
    std::vector<HttpSender::Request> requests;
    for (const Delivery& delivery : batch.deliveries) {
      requests.push_back(FormatPush(config_, name_, delivery, token_));
      requests.back().done =
          std::bind_front(&PushConsumer::OnReply, shared_from_this(), delivery.id);
    }

    const Broker::Lock lock(broker_);
    subscription_->Resume(*this);
    if (!attached()) {
      if (subscription_->CatchUp().ok()) subscription_->backlog().Release(batch.ids());
      return;
    }
    after_last_sent_ = batch.deliveries.back().id.position + 1;
    for (HttpSender::Request& request : requests) {
      request.timeout = absl::ToChronoMilliseconds(ack_deadline() - kTimeoutMargin);
      if (signed_token.ok()) {
        sender_.Post(std::move(request));
      } else {
        broker_.Defer(std::bind_front(std::move(request.done), signed_token));
      }
    }
  }

  // A reply still counts after the endpoint has been changed.
  void OnReply(AckId id, const absl::StatusOr<int>& reply) {
    const Broker::Lock lock(broker_);
    const bool acked = reply.ok() && IsAck(*reply);
    const absl::StatusOr<absl::Time> now = acked ? subscription_->Use() : subscription_->CatchUp();
    if (!now.ok()) return;
    Backlog& backlog = subscription_->backlog();
    if (acked) {
      pace_.OnAck();
      if (MaybeRepeat(*subscription_, *this, id)) return;
      const absl::Status stored = backlog.Acknowledge({id}, *now).status();
      if (!stored.ok()) subscription_->Warn(stored.message());
      return;
    }
    const std::string problem = reply.ok()
                                    ? absl::StrCat("the push endpoint answered ", *reply)
                                    : absl::StrCat("a push failed: ", reply.status().message());
    subscription_->Warn(problem);
    subscription_->Remember(id, problem);
    backlog.Nack({&id, 1}, *now, {Pace::kShortestPause, Pace::kShortestPause});
    pace_.OnFailure(*now);
    if (pace_.paused_until() > *now) {
      pause_ = broker_.Schedule(broker_.runtime.clock, pace_.paused_until(), *this,
                                &PushConsumer::OnPauseOver);
    }
  }

  void OnPauseOver() { broker_.Wake(*subscription_); }

  const std::shared_ptr<Subscription> subscription_;
  Broker& broker_;
  const std::string name_;
  const v1::PushConfig config_;
  TokenSigner& signer_;
  HttpSender& sender_;

  // Used only between Deliver and Resume, which is one thread at a time.
  std::string token_;
  absl::Time renew_token_at_ = absl::InfinitePast();

  // These need the broker's lock.
  Pace pace_;
  Timer pause_;
  Position after_last_sent_ = 0;
};

}  // namespace

std::shared_ptr<Consumer> Pusher::NewConsumer(Subscription& subscription) {
  return std::make_shared<PushConsumer>(subscription, signer_, sender_);
}

}  // namespace sluice::pubsub
