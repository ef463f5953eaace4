#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/functional/any_invocable.h>

#include "server/common/runtime.h"
#include "server/pubsub/engine/record_cache.h"
#include "server/pubsub/inspection/history.h"
#include "server/pubsub/resources/directory.h"
#include "server/pubsub/rules.h"
#include "storage/store.h"

namespace sluice::pubsub {

class Consumer;
class DeliveryFaults;
class SchemaRegistry;
class Snapshot;
class Subscription;
class Topic;

// Every topic, subscription and snapshot, behind one lock. The store writes one batch at a time
// anyway, and one lock makes a change across topics, such as a dead letter, simple. Parsing,
// encoding, transforms and network writes all happen outside it.
class Broker {
 public:
  // Guards the resources and all that they own. On release it serves the subscriptions that were
  // woken, unlocks, and runs what was deferred.
  class [[nodiscard]] Lock {
   public:
    explicit Lock(Broker& broker) : broker_(broker) { broker_.mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { broker_.Unlock(); }

   private:
    Broker& broker_;
  };

  Broker(storage::Store& store, Runtime& runtime, const SchemaRegistry& schemas, bool lenient)
      : store(store), runtime(runtime), schemas(schemas), rules(lenient) {}
  ~Broker();

  // The rest needs the lock, but for the constant members.
  absl::Status Load(storage::IdRange ids);
  void Wake(Subscription& subscription);
  void Defer(absl::AnyInvocable<void()> task) { deferred_.push_back(std::move(task)); }

  // Calls `method` under the lock at `when`, if the resource is still there.
  template <typename Resource>
  Timer Schedule(Clock& clock, absl::Time when, Resource& resource, void (Resource::*method)()) {
    return clock.Schedule(when, [this, weak = resource.weak_from_this(), method] {
      const Lock lock(*this);
      if (const auto alive = weak.lock(); alive != nullptr && !alive->gone()) (*alive.*method)();
    });
  }

  storage::Store& store;
  Runtime& runtime;
  const SchemaRegistry& schemas;
  const Rules rules;
  // Makes the consumer of a push or export subscription. Set before Load.
  std::function<std::shared_ptr<Consumer>(Subscription&)> make_server_consumer;
  DeliveryFaults* faults = nullptr;  // Also set before Load, if at all.

  RecordCache records;
  HistoryBudget history_budget;
  Directory<Topic> topics{"topics"};
  Directory<Subscription> subscriptions{"subscriptions"};
  Directory<Snapshot> snapshots{"snapshots"};

 private:
  void Unlock();

  std::mutex mutex_;
  std::vector<std::shared_ptr<Subscription>> woken_;
  std::vector<absl::AnyInvocable<void()>> deferred_;
};

}  // namespace sluice::pubsub
