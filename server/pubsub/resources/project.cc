#include "server/pubsub/resources/project.h"

#include <absl/container/flat_hash_set.h>

#include "server/common/proto_time.h"
#include "server/pubsub/iam/policy_key.h"
#include "server/pubsub/resources/snapshot.h"
#include "server/pubsub/resources/subscription.h"
#include "server/pubsub/schema/schema_registry.h"

namespace sluice::pubsub {
namespace {

struct Resources {
  Resources(const Broker& broker, const ProjectScope& project)
      : subscriptions(ValuesUnder(broker.subscriptions.entries, project.NamePrefix())),
        snapshots(ValuesUnder(broker.snapshots.entries, project.NamePrefix())) {
    for (const auto& topic : ValuesUnder(broker.topics.entries, project.NamePrefix()))
      topics.insert(topic);
    const auto add_if_deleted = [this](const std::shared_ptr<Topic>& topic) {
      if (topic != nullptr && topic->deleted()) topics.insert(topic);
    };
    for (const auto& subscription : subscriptions) add_if_deleted(subscription->topic());
    for (const auto& snapshot : snapshots) add_if_deleted(snapshot->topic());
  }

  std::vector<std::shared_ptr<Subscription>> subscriptions;
  std::vector<std::shared_ptr<Snapshot>> snapshots;
  // The project's own, and the deleted ones of any project that it still reads.
  absl::flat_hash_set<std::shared_ptr<Topic>> topics;
};

bool IsUsedOutside(const Topic& topic, const ProjectScope& project) {
  const auto outside = [&](const auto& entry) { return !project.Owns(entry.first); };
  return std::ranges::any_of(topic.subscriptions, outside) ||
         std::ranges::any_of(topic.snapshots, outside);
}

void StageDeletion(const Resources& old, const ProjectScope& project, storage::Batch& batch) {
  for (const auto& subscription : old.subscriptions) {
    batch.Delete(Subscription::Records().Number(subscription->id()));
    batch.Delete(PolicyKey(subscription->id()));
    Backlog::StageReset(subscription->id(), {}, batch);
  }
  for (const auto& snapshot : old.snapshots) {
    batch.Delete(Snapshot::Records().Number(snapshot->id()));
    batch.Delete(PolicyKey(snapshot->id()));
  }
  for (const auto& topic : old.topics) topic->StageDelete(IsUsedOutside(*topic, project), batch);
}

// It had no backlog when it was saved, so it starts at the end of the topic that now has the name.
void JoinForeignTopic(const Broker& broker, stored::Subscription& record, storage::Batch& batch) {
  const auto topic = broker.topics.Find(record.resource().topic());
  record.set_topic_id(topic.ok() ? (*topic)->id() : 0);
  record.mutable_resource()->set_detached(!topic.ok());
  if (!topic.ok()) return;
  record.set_retained_from((*topic)->log().end());
  record.set_first_position(record.retained_from());
  Backlog::StageReset(record.id(), RangeSet::Before(record.retained_from()), batch);
}

absl::Status StageCopies(const Broker& broker, const storage::Copies& copies,
                         storage::Batch& batch) {
  RETURN_IF_ERROR(copies.Relink<stored::Topic>(Topic::Records(), batch, [&](stored::Topic& record) {
    record.set_id(copies.NewId(record.id()));
    const uint64_t schema = record.schema_id();
    record.set_schema_id(copies.NewId(schema));
    // A schema of another project, which may itself have been restored since.
    const std::string& name = record.resource().schema_settings().schema();
    if (record.schema_id() == schema && ProjectId(name) != ProjectId(record.resource().name()))
      record.set_schema_id(broker.schemas.IdOf(name).value_or(schema));
  }));
  RETURN_IF_ERROR(
      copies.Relink<stored::Snapshot>(Snapshot::Records(), batch, [&](stored::Snapshot& record) {
        record.set_id(copies.NewId(record.id()));
        record.set_topic_id(copies.NewId(record.topic_id()));
      }));
  return copies.Relink<stored::Subscription>(
      Subscription::Records(), batch, [&](stored::Subscription& record) {
        record.set_id(copies.NewId(record.id()));
        *record.mutable_active_time() = ToProto(broker.runtime.clock.Now());
        const uint64_t topic = record.topic_id();
        record.set_topic_id(copies.NewId(topic));
        if (topic != 0 && record.topic_id() == topic) JoinForeignTopic(broker, record, batch);
      });
}

absl::Status ReliesOnOtherProject(std::string_view name, const Topic& topic) {
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot save ", name, ": the messages that it keeps belong to ", topic.name(),
                   ", which is in another project."));
}

}  // namespace

absl::Status ReplaceResources(Broker& broker, const ProjectScope& project,
                              const storage::Copies& copies, storage::Batch& batch) {
  const Resources old(broker, project);
  StageDeletion(old, project, batch);
  RETURN_IF_ERROR(StageCopies(broker, copies, batch));
  RETURN_IF_ERROR(broker.store.Write(batch));
  for (const auto& subscription : old.subscriptions) subscription->Forget();
  for (const auto& snapshot : old.snapshots) snapshot->Forget();
  for (const auto& topic : old.topics) {
    if (!topic->deleted()) topic->Forget();
  }
  return absl::OkStatus();
}

absl::Status ListResources(Broker& broker, const ProjectScope& project,
                           storage::Holdings& holdings) {
  const Resources resources(broker, project);
  const auto add = [&](const storage::Key& records, uint64_t id) {
    holdings.definitions.push_back(records.Number(id).All());
    holdings.contents.push_back(PolicyKey(id).All());
  };
  for (const auto& topic : resources.topics) {
    add(Topic::Records(), topic->id());
    holdings.contents.push_back(TopicLog::AllStarts().Number(topic->id()).All());
    holdings.contents.push_back(TopicLog::AllRecords().Number(topic->id()).All());
  }
  for (const auto& snapshot : resources.snapshots) {
    if (!resources.topics.contains(snapshot->topic()))
      return ReliesOnOtherProject(snapshot->name(), *snapshot->topic());
    add(Snapshot::Records(), snapshot->id());
  }
  for (const auto& subscription : resources.subscriptions) {
    add(Subscription::Records(), subscription->id());
    if (!subscription->has_backlog()) continue;
    const Topic& topic = *subscription->topic();
    Backlog& backlog = subscription->backlog();
    if (resources.topics.contains(subscription->topic())) {
      RETURN_IF_ERROR(backlog.Save());
      holdings.contents.push_back(Backlog::LastingState(subscription->id()));
      continue;
    }
    ASSIGN_OR_RETURN(const RangeSet settled, backlog.AckedOrFiltered());
    ASSIGN_OR_RETURN(const Position retained,
                     subscription->FirstRetainedAcked(broker.runtime.clock.Now()));
    if (std::min(settled.NextMissing(0), retained) < topic.log().end())
      return ReliesOnOtherProject(subscription->name(), topic);
  }
  return absl::OkStatus();
}

}  // namespace sluice::pubsub
