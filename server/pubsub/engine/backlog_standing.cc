#include "server/pubsub/engine/backlog.h"

namespace sluice::pubsub {

Standing Backlog::StandingOf(const LogRecord& record, Position position, absl::Time now) const {
  if (IsFilteredOut(record, position)) return {Standing::kFilteredOut};
  if (acked().Contains(position)) return {Standing::kSettled};

  const Failures::History failures = failures_.Of(position);
  if (const LeaseTable::Lease* lease = leases_.Find(position)) {
    if (lease->terms().dead_letter()) return {Standing::kBeingDeadLettered, failures.count + 1};
    const int attempts = policy_.counts_failures() ? failures.count + 1 : 0;
    return {Standing::kLeased, attempts, lease->terms().deadline};
  }
  const OrderingKey* const key = keys_.Find(record.ordering_key());
  if (key != nullptr && key->acked_early.Contains(position)) {
    return {.kind = Standing::kAckedEarly, .behind = *key->leased.begin()};
  }
  if (failures.retry_at > now) return {Standing::kBackingOff, failures.count, failures.retry_at};
  if (key == nullptr) return {Standing::kWaiting, failures.count};

  if (!key->leased.empty() && *key->leased.begin() < position) {
    return {Standing::kBehindLease, failures.count, absl::InfiniteFuture(), *key->leased.begin()};
  }
  // A message that backs off stays at the head of its key.
  const Position head = key->waiting.empty() ? position : key->waiting.front().begin;
  if (const absl::Time retry_at = failures_.Of(head).retry_at; head < position && retry_at > now) {
    return {Standing::kBehindBackoff, failures.count, retry_at, head};
  }
  return {Standing::kWaiting, failures.count};
}

}  // namespace sluice::pubsub
