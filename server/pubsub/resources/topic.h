#pragma once

#include <memory>
#include <span>

#include "server/common/wakers.h"
#include "server/pubsub/engine/topic_log.h"
#include "server/pubsub/inspection/failure_log.h"
#include "server/pubsub/resources/broker.h"
#include "server/pubsub/resources/settings.h"
#include "server/pubsub/schema/schema_validator.h"
#include "sluice/stored/pubsub.pb.h"

namespace sluice::pubsub {

class TransformChain;

// A topic and its log, which it trims behind everything that still needs it. A deleted topic lives
// on without a name until its last subscription and snapshot go. All of it needs the broker's lock.
class Topic : public std::enable_shared_from_this<Topic> {
 public:
  static storage::Key Records() { return storage::Key::Meta("pt"); }

  Topic(Broker& broker, stored::Topic record);
  static absl::StatusOr<std::shared_ptr<Topic>> Restore(Broker& broker, stored::Topic record);
  // `transforms` is the compiled form of the settings' transforms, here and in Update.
  static absl::StatusOr<v1::Topic> Create(Broker& broker, v1::Topic settings,
                                          std::shared_ptr<TransformChain> transforms);
  absl::StatusOr<v1::Topic> Update(const v1::UpdateTopicRequest& request,
                                   std::shared_ptr<TransformChain> transforms);
  absl::Status Delete();
  // `still_used` if a subscription or a snapshot will remain, for which the log is kept.
  void StageDelete(bool still_used, storage::Batch& batch);
  // Drops it from memory alone.
  void Forget();

  uint64_t id() const { return record_.id(); }
  bool deleted() const { return record_.deleted(); }
  bool gone() const { return deleted() && subscriptions.empty() && snapshots.empty(); }
  std::string_view name() const;
  v1::Topic Describe() const;
  // Empty if the topic has no schema.
  absl::StatusOr<std::optional<SchemaValidator>> Validator() const;
  const std::shared_ptr<TransformChain>& transforms() const { return transforms_; }
  const TopicLog& log() const { return log_; }
  const TopicHistory& history() const { return history_; }
  const FailureLog& failures() const { return failures_; }

  // Zero if it has none.
  absl::Duration retention() const;
  // The first position that its retention keeps at `now`; the log's end if there is none.
  absl::StatusOr<Position> FirstRetained(absl::Time now) const;

  // Stores `entries` together with `batch`, and wakes the subscriptions. Gives the first of
  // `id_count` message ids, of which the entries have the first ones.
  absl::StatusOr<uint64_t> Append(std::span<const TopicLog::Entry> entries, size_t id_count,
                                  storage::Batch batch = {});
  // Remembers messages that its transforms dropped, which have consecutive ids.
  void NoteDropped(std::span<const TopicLog::Entry> entries, uint64_t first_id);
  void OnTransformFailed(const absl::Status& failure);
  // For the batch that removes one subscription or snapshot.
  void StageDeletionIfLastUser(storage::Batch& batch);
  // Called when less of the log may be needed.
  void TrimSoon();

  ByName<Subscription*> subscriptions;
  ByName<Snapshot*> snapshots;
  Wakers tails;  // Woken by a message, or by its deletion.

 private:
  absl::Status Save(stored::Topic record);
  void StageDeletion(storage::Batch& batch);
  void OnTrimDue();
  absl::Status Trim();

  Broker& broker_;
  stored::Topic record_;
  std::shared_ptr<TransformChain> transforms_;
  TopicLog log_;
  TopicHistory history_{broker_.history_budget};
  FailureLog failures_;
  bool trim_pending_ = false;
  Timer trim_timer_;
  Timer retention_timer_;
};

}  // namespace sluice::pubsub
