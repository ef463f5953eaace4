#include "server/pubsub/delivery/disturbance.h"

#include <algorithm>
#include <deque>
#include <random>

#include <absl/container/flat_hash_map.h>

#include "server/pubsub/resources/subscription.h"

namespace sluice::pubsub {
namespace {

// A smaller batch is drawn from this many messages, or pulls of one would still come in order.
constexpr int64_t kShuffleWindow = 100;

bool MayBeDisturbed(const Subscription& subscription, const Consumer& consumer) {
  const DeliveryFaults* const faults = subscription.broker().faults;
  return faults != nullptr && faults->any() && !consumer.method().empty();
}

DeliveryFaults::Route RouteOf(const Subscription& subscription, const Consumer& consumer) {
  return {consumer.method(), subscription.name(), subscription.settings().topic()};
}

void Shuffle(std::vector<Delivery>& deliveries, bool ordered, uint64_t seed) {
  absl::flat_hash_map<std::string_view, std::deque<Delivery>> queue_by_key;
  for (const Delivery& delivery : deliveries) {
    const std::string_view key = delivery.record->ordering_key();
    if (ordered && !key.empty()) queue_by_key[key].push_back(delivery);
  }
  std::ranges::shuffle(deliveries, std::mt19937_64(seed));
  // The places that a key's messages got are filled in that key's order.
  for (Delivery& delivery : deliveries) {
    const auto queue = queue_by_key.find(delivery.record->ordering_key());
    if (queue == queue_by_key.end()) continue;
    delivery = queue->second.front();
    queue->second.pop_front();
  }
}

}  // namespace

absl::StatusOr<Backlog::Lot> TakeMaybeShuffled(Subscription& subscription, const Consumer& consumer,
                                               const std::shared_ptr<Holder>& holder, Demand demand,
                                               absl::Time now) {
  Backlog& backlog = subscription.backlog();
  DeliveryFaults* const faults = subscription.broker().faults;
  if (!MayBeDisturbed(subscription, consumer) ||
      !faults->MayShuffle(RouteOf(subscription, consumer))) {
    return backlog.Take(holder, demand, now);
  }
  const int64_t wanted = std::exchange(demand.messages, std::max(demand.messages, kShuffleWindow));
  ASSIGN_OR_RETURN(Backlog::Lot lot, backlog.Take(holder, demand, now));
  std::vector<Delivery>& deliveries = lot.batch.deliveries;
  if (deliveries.size() < 2) return lot;
  if (const auto seed = faults->ShuffleSeed(RouteOf(subscription, consumer))) {
    Shuffle(deliveries, backlog.policy().ordered, *seed);
  }
  std::vector<AckId> surplus;
  for (; std::ssize(deliveries) > wanted; deliveries.pop_back()) {
    surplus.push_back(deliveries.back().id);
  }
  backlog.Release(surplus);
  return lot;
}

bool MaybeRepeat(Subscription& subscription, const Consumer& consumer, AckId id) {
  if (!MayBeDisturbed(subscription, consumer)) return false;
  Backlog& backlog = subscription.backlog();
  subscription.repeated.Remove({0, backlog.floor()});
  if (backlog.policy().exactly_once || subscription.repeated.Contains(id.position) ||
      !subscription.broker().faults->ShouldDuplicate(RouteOf(subscription, consumer))) {
    return false;
  }
  subscription.repeated.Add(Range::Only(id.position));
  backlog.Release({&id, 1});
  return true;
}

void MaybeDuplicate(Subscription& subscription, const Consumer& consumer,
                    const DeliveryBatch& batch) {
  if (!MayBeDisturbed(subscription, consumer)) return;
  const Broker::Lock lock(subscription.broker());
  if (!subscription.CatchUp().ok()) return;
  for (const Delivery& delivery : batch.deliveries)
    MaybeRepeat(subscription, consumer, delivery.id);
}

}  // namespace sluice::pubsub
