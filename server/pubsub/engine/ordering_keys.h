#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include <absl/container/btree_set.h>
#include <absl/container/node_hash_map.h>

#include "server/pubsub/engine/lease_table.h"
#include "server/pubsub/engine/topic_log.h"

namespace sluice::pubsub {

// A key with messages that are leased or waiting their turn.
struct OrderingKey {
  using Slot = std::tuple<const Holder*, Position, OrderingKey*>;

  bool has_work() const { return !waiting.empty() || reread_from.has_value(); }

  std::string_view name;
  absl::btree_set<Position> leased;
  std::shared_ptr<Holder> owner;  // Who has `leased`; null after a restart.
  // Acked behind a leased message. If that one is delivered again, after a restart too, these must
  // follow it, so their acks take effect only with its own.
  RangeSet acked_early;
  RangeSet waiting;  // A bounded look-ahead. It may hold acked or filtered messages.
  std::optional<Position> reread_from;  // Where the look-ahead overflowed.
  bool backing_off = false;
  std::optional<Slot> slot;  // Its place among the keys that are ready.
};

// The ordering keys of one subscription, and whose turn it is. Memory follows the number of keys
// with leases, not the backlog: what a blocked key cannot hold is found again in the log.
class OrderingKeys {
 public:
  explicit OrderingKeys(const TopicLog& log) : log_(log) {}

  OrderingKey& Get(std::string_view name);
  const OrderingKey* Find(std::string_view name) const {
    const auto found = keys_.find(name);
    return found == keys_.end() ? nullptr : &found->second;
  }
  // Queues messages that come after all those offered before.
  static void Offer(OrderingKey& key, Range positions);
  // Files the key by its present state; one with nothing left is destroyed. Follows every change.
  void Refile(OrderingKey& key);

  // The key with the oldest waiting message among those that `owner` holds, or that nobody holds
  // where it is null. It passes over keys that wait from before `from`.
  OrderingKey* NextReady(const Holder* owner, Position from) const;

  // Refills the look-ahead from the log, up to `limit`, and subtracts the effort from `budget`.
  absl::Status Reread(OrderingKey& key, Position limit, int64_t& budget);

 private:
  const TopicLog& log_;
  absl::node_hash_map<std::string, OrderingKey> keys_;
  absl::btree_set<OrderingKey::Slot> ready_;
};

// The effort of passing over a record, in units of passing over a small message.
inline int64_t ScanCost(const LogRecord& record) {
  return 1 + static_cast<int64_t>(record.bytes().size() / 256);
}

}  // namespace sluice::pubsub
