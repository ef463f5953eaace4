#pragma once

#include <memory>

#include "server/pubsub/delivery/consumer.h"
#include "server/pubsub/delivery_faults.h"

// Shuffled and duplicated delivery, where fault rules ask for it. Both go through the lease engine,
// so key order and exactly-once delivery hold as ever.
namespace sluice::pubsub {

// Backlog::Take, for `consumer`. Needs the broker's lock.
absl::StatusOr<Backlog::Lot> TakeMaybeShuffled(Subscription& subscription, const Consumer& consumer,
                                               const std::shared_ptr<Holder>& holder, Demand demand,
                                               absl::Time now);

// Takes back the lease of a message that is to be delivered once more, so that no ack can prevent
// that, and says whether it did. Needs the broker's lock.
bool MaybeRepeat(Subscription& subscription, const Consumer& consumer, AckId id);

// The same for a batch that is about to be sent. Takes the lock itself.
void MaybeDuplicate(Subscription& subscription, const Consumer& consumer,
                    const DeliveryBatch& batch);

}  // namespace sluice::pubsub
