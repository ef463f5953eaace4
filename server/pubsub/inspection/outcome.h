#pragma once

#include "server/pubsub/resources/subscription.h"
#include "sluice/v1/inspection.pb.h"

namespace sluice::pubsub {

namespace shown = ::sluice::v1;

// A message, in the log or in its topic's history.
struct Sighting {
  uint64_t id() const { return record->message_id(position); }
  std::string_view bytes() const { return record->message(position); }

  LogRecord::Pointer record;
  Position position = 0;
  TopicHistory::Fate fate = TopicHistory::Fate::kStored;
};

// Where a message of its topic stands on a subscription, and why. Needs the broker's lock.
shown::Outcome OutcomeOf(const Subscription& subscription, const Sighting& message, absl::Time now);

}  // namespace sluice::pubsub
