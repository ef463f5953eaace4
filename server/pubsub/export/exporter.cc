#include "server/pubsub/export/exporter.h"

namespace sluice::pubsub {
namespace {

constexpr absl::Duration kFaultRetry = absl::Seconds(10);

}  // namespace

ExportTarget ExportTarget::Proposed(Broker& broker, const v1::Subscription& settings) {
  const Broker::Lock lock(broker);
  // Where the topic is missing, creation says so, and an existing subscription has no schema.
  const auto topic = broker.topics.Find(settings.topic());
  if (!topic.ok()) return {settings, std::nullopt};
  return {settings, (*topic)->Validator()};
}

void Exporter::Recheck() {
  ++rechecks_;
  Post({});
}

void Exporter::Post(DeliveryBatch batch) {
  broker_.runtime.workers.Post(
      [self = shared_from_this(), batch = std::move(batch)] { self->Export(batch); });
}

std::optional<ExportTarget> Exporter::target() const {
  if (gone()) return std::nullopt;
  return ExportTarget{subscription_->settings(), subscription_->topic()->Validator()};
}

void Exporter::Report(v1::BigQueryConfig::State state, const absl::Status& outcome,
                      std::string_view destination) {
  subscription_->set_export_state(state);
  faulty_ = !outcome.ok();
  if (faulty_)
    subscription_->Warn(
        absl::StrCat("messages wait for the ", destination, ": ", outcome.message()));
}

void Exporter::RecheckLater(absl::Time now) {
  retry_ = broker_.Schedule(broker_.runtime.clock, now + kFaultRetry, *this, &Exporter::Recheck);
}

Timer Exporter::WakeAt(absl::Time when) {
  return broker_.Schedule(broker_.runtime.clock, when, *this, &Exporter::Wake);
}

}  // namespace sluice::pubsub
