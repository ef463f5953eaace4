#include "server/pubsub/inspection/outcome.h"

#include "server/common/proto_time.h"

namespace sluice::pubsub {
namespace {

using Note = SubscriptionHistory::Note;
using shown::Outcome;

template <typename... Parts>
Outcome Say(Outcome::State state, const Parts&... parts) {
  Outcome outcome;
  outcome.set_state(state);
  outcome.set_detail(absl::StrCat(parts...));
  return outcome;
}

std::string LastFailure(const Note* note) {
  if (note == nullptr || note->error.empty()) return "";
  return absl::StrCat(" Last failure: ", note->error, note->error.ends_with('.') ? "" : ".");
}

Outcome PublishedEarlier() {
  return Say(Outcome::PUBLISHED_BEFORE_SUBSCRIPTION,
             "It was published before the subscription was created.");
}

bool CameEarlier(const Subscription& subscription, const Sighting& message) {
  if (message.fate != TopicHistory::Fate::kStored) return true;
  return message.position < subscription.first_position() &&
         !subscription.history().HasReached(message.position);
}

Outcome DeadLettered(const Note& note) {
  Outcome outcome =
      Say(Outcome::DEAD_LETTERED, "After ", note.attempts, " failed attempts it went to ",
          note.dead_letter_topic,
          note.dead_letter_id == 0 ? ", whose transform dropped it"
                                   : absl::StrCat(" as message ", note.dead_letter_id),
          ".", LastFailure(&note));
  outcome.set_delivery_attempts(note.attempts);
  outcome.set_dead_letter_topic(note.dead_letter_topic);
  if (note.dead_letter_id != 0) outcome.set_dead_letter_id(absl::StrCat(note.dead_letter_id));
  return outcome;
}

Outcome Settled(const Subscription& subscription, Position position, const Note* note) {
  switch (note == nullptr ? Note::kFailed : note->kind) {
    case Note::kDeadLettered:
      return DeadLettered(*note);
    case Note::kDropped:
      return Say(Outcome::DROPPED_BY_TRANSFORM,
                 "A transform of the subscription returned null, which acknowledges the message.");
    case Note::kExpired:
      return Say(Outcome::EXPIRED, "It was still unacknowledged when its retention ended.");
    case Note::kSoughtPast:
      return Say(Outcome::ACKED, "A seek marked it as acknowledged.");
    case Note::kFailed:
    case Note::kRefusedByTable:
      break;
  }
  if (note == nullptr && subscription.history().MayHaveForgotten(position)) {
    return Say(Outcome::ACKED,
               "The subscription is done with it. The history does not go back far enough to tell "
               "an acknowledgement from a dead letter, a drop or an expiry.");
  }
  const v1::Subscription& settings = subscription.settings();
  if (settings.has_bigquery_config()) {
    return Say(Outcome::ACKED, "It was written to ", settings.bigquery_config().table(), ".",
               LastFailure(note));
  }
  if (settings.has_cloud_storage_config()) {
    return Say(Outcome::ACKED, "It was written to a file in gs://",
               settings.cloud_storage_config().bucket(), ".", LastFailure(note));
  }
  return Say(Outcome::ACKED, "It was delivered and acknowledged.", LastFailure(note));
}

Outcome Waiting(const Subscription& subscription, const Note* note) {
  std::string why = "It waits for its turn to be sent.";
  if (subscription.is_pull()) {
    why = subscription.clients() == 0
              ? "It is ready, and no subscriber is pulling."
              : "It is ready, and waits for a subscriber to have room under its flow control.";
  } else if (subscription.Describe().state() == v1::Subscription::RESOURCE_ERROR) {
    why = absl::StrCat("Nothing is delivered for now: ", subscription.failures().latest());
  }
  return Say(Outcome::WAITING, why, LastFailure(note));
}

std::string_view WhoHasIt(const Subscription& subscription) {
  if (subscription.is_pull()) return "A subscriber has it, and has not acknowledged it yet.";
  return subscription.settings().has_cloud_storage_config()
             ? "It is in a file that is written once it is full or its max_duration has passed."
             : "It is being sent.";
}

std::string Blocker(const Subscription& subscription, const Sighting& message, Position position) {
  const auto record = subscription.topic()->log().Find(position, TopicLog::Access::kScattered);
  return absl::StrCat(
      record.ok() ? absl::StrCat("message ", (*record)->message_id(position)) : "a message",
      ", which comes before it under the ordering key \"", message.record->ordering_key(), "\"");
}

Outcome Explain(const Subscription& subscription, const Sighting& message,
                const Standing& standing) {
  const Note* const note = subscription.history().Find(message.position);
  const bool refused = note != nullptr && note->kind == Note::kRefusedByTable &&
                       subscription.settings().has_bigquery_config();
  const auto unless_refused = [&](Outcome usual) {
    if (!refused) return usual;
    return Say(Outcome::REFUSED_BY_TABLE, "It will be tried again.", LastFailure(note));
  };
  const auto blocker = [&] { return Blocker(subscription, message, standing.behind); };
  switch (standing.kind) {
    case Standing::kFilteredOut:
      return Say(Outcome::FILTERED,
                 "Its attributes do not match the filter: ", subscription.settings().filter());
    case Standing::kSettled:
      return Settled(subscription, message.position, note);
    case Standing::kAckedEarly:
      return Say(Outcome::ACKED, "It was acknowledged, but comes again if there is a retry of ",
                 blocker(), ".");
    case Standing::kBehindLease:
      return Say(Outcome::HELD_BEHIND_KEY, "It waits for the acknowledgement of ", blocker(), ".");
    case Standing::kBehindBackoff:
      return Say(Outcome::HELD_BEHIND_KEY, "It waits for the retry of ", blocker(), ".");
    case Standing::kBeingDeadLettered:
      return unless_refused(Say(Outcome::WAITING, "Its last attempt failed, and it is on its way ",
                                "to the dead-letter topic.", LastFailure(note)));
    case Standing::kLeased:
      return unless_refused(Say(Outcome::LEASED, WhoHasIt(subscription), LastFailure(note)));
    case Standing::kBackingOff:
      return unless_refused(
          Say(Outcome::BACKING_OFF, "It waits for a retry.",
              note != nullptr ? LastFailure(note) : " It was nacked, or its ack deadline passed."));
    case Standing::kWaiting:
      break;
  }
  return unless_refused(Waiting(subscription, note));
}

}  // namespace

Outcome OutcomeOf(const Subscription& subscription, const Sighting& message, absl::Time now) {
  Outcome outcome;
  if (!subscription.has_backlog()) {
    outcome = Say(Outcome::DETACHED, "The subscription is detached, so it keeps no messages.");
  } else if (CameEarlier(subscription, message)) {
    outcome = PublishedEarlier();
  } else {
    const Standing standing =
        subscription.backlog().StandingOf(*message.record, message.position, now);
    outcome = Explain(subscription, message, standing);
    if (standing.attempts > 0) outcome.set_delivery_attempts(standing.attempts);
    if (standing.until != absl::InfiniteFuture())
      *outcome.mutable_until() = ToProto(standing.until);
  }
  outcome.set_subscription(subscription.name());
  return outcome;
}

}  // namespace sluice::pubsub
