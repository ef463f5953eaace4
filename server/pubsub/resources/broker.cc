#include "server/pubsub/resources/broker.h"

#include <absl/container/flat_hash_map.h>

#include "server/pubsub/resources/snapshot.h"
#include "server/pubsub/resources/subscription.h"
#include "server/pubsub/resources/topic.h"

namespace sluice::pubsub {
namespace {

template <typename Record, typename Function>
absl::Status ForEachRecord(const storage::Store& store, storage::KeyRange range, Function use) {
  return store.ForEach(std::move(range), [&use](std::string_view /*key*/, std::string_view value) {
    ASSIGN_OR_RETURN(Record record, storage::ParseRecord<Record>(value));
    return use(std::move(record));
  });
}

}  // namespace

// Consumers and their subscriptions hold each other, so they have to be parted.
Broker::~Broker() {
  while (!subscriptions.entries.empty()) subscriptions.entries.begin()->second->Forget();
  while (!snapshots.entries.empty()) snapshots.entries.begin()->second->Forget();
  while (!topics.entries.empty()) topics.entries.begin()->second->Forget();
}

absl::Status Broker::Load(storage::IdRange ids) {
  absl::flat_hash_map<uint64_t, std::shared_ptr<Topic>> topics_by_id;
  const auto topic_of = [&](const auto& record) -> absl::StatusOr<std::shared_ptr<Topic>> {
    if (record.topic_id() == 0 || topics_by_id.contains(record.topic_id())) {
      return topics_by_id[record.topic_id()];
    }
    // A restored subscription may have joined a topic of another project.
    const auto loaded = topics.Find(record.resource().topic());
    if (loaded.ok() && (*loaded)->id() == record.topic_id()) return *loaded;
    return absl::DataLossError(
        absl::StrCat("The topic of ", record.resource().name(), " is missing."));
  };

  RETURN_IF_ERROR(
      ForEachRecord<stored::Topic>(store, Topic::Records().Of(ids), [&](stored::Topic record) {
        std::shared_ptr<Topic>& topic = topics_by_id[record.id()];
        ASSIGN_OR_RETURN(topic, Topic::Restore(*this, std::move(record)));
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(ForEachRecord<stored::Snapshot>(
      store, Snapshot::Records().Of(ids), [&](stored::Snapshot record) {
        ASSIGN_OR_RETURN(auto topic, topic_of(record));
        Snapshot::Restore(*this, std::move(record), std::move(topic));
        return absl::OkStatus();
      }));
  return ForEachRecord<stored::Subscription>(
      store, Subscription::Records().Of(ids), [&](stored::Subscription record) {
        ASSIGN_OR_RETURN(auto topic, topic_of(record));
        return Subscription::Restore(*this, std::move(record), std::move(topic));
      });
}

void Broker::Wake(Subscription& subscription) {
  if (subscription.MarkWoken()) woken_.push_back(subscription.shared_from_this());
}

void Broker::Unlock() {
  while (!woken_.empty()) {
    for (const auto& subscription : std::exchange(woken_, {})) subscription->Serve();
  }
  std::vector<absl::AnyInvocable<void()>> tasks = std::exchange(deferred_, {});
  mutex_.unlock();
  for (auto& task : tasks) task();
}

}  // namespace sluice::pubsub
