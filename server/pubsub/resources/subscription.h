#pragma once

#include <list>
#include <memory>

#include "server/common/wakers.h"
#include "server/pubsub/delivery/consumer.h"
#include "server/pubsub/engine/backlog.h"
#include "server/pubsub/resources/topic.h"

namespace sluice::pubsub {

// A subscription: its settings, its backlog, and the consumers that the backlog is handed out to.
// Whatever may make a message deliverable wakes it (Broker::Wake); nothing polls. All of it needs
// the broker's lock, but for broker() and id().
class Subscription : public std::enable_shared_from_this<Subscription> {
 public:
  static storage::Key Records() { return storage::Key::Meta("ps"); }

  // Its life cycle, in subscription.cc.
  Subscription(Broker& broker, stored::Subscription record, std::shared_ptr<Topic> topic);
  static absl::Status Restore(Broker& broker, stored::Subscription record,
                              std::shared_ptr<Topic> topic);
  // `settings` are normalized. `transforms` is the compiled form of theirs, here and in Update.
  static absl::StatusOr<v1::Subscription> Create(Broker& broker, v1::Subscription settings,
                                                 std::shared_ptr<TransformChain> transforms);
  absl::StatusOr<v1::Subscription> SettingsAfter(
      const v1::UpdateSubscriptionRequest& request) const;
  absl::StatusOr<v1::Subscription> Update(const v1::UpdateSubscriptionRequest& request,
                                          std::shared_ptr<TransformChain> transforms);
  absl::Status Seek(const v1::SeekRequest& request);
  absl::Status Detach();
  absl::Status Delete();
  // Drops it from memory alone.
  void Forget();

  Broker& broker() const { return broker_; }
  uint64_t id() const { return id_; }
  bool gone() const { return gone_; }
  const std::string& name() const { return settings().name(); }
  const v1::Subscription& settings() const { return record_.resource(); }
  v1::Subscription Describe() const;
  bool is_pull() const;
  void set_export_state(v1::BigQueryConfig::State state) { export_state_ = state; }

  // One that is deleted or detached has neither a topic nor a backlog.
  bool has_backlog() const { return backlog_ != nullptr; }
  Backlog& backlog() const { return *backlog_; }
  const std::shared_ptr<Topic>& topic() const { return topic_; }

  Position first_position() const { return record_.first_position(); }
  SubscriptionHistory& history() { return history_; }
  const SubscriptionHistory& history() const { return history_; }
  const FailureLog& failures() const { return failures_; }
  // Open streams and waiting pulls.
  int clients() const { return is_pull() ? static_cast<int>(consumers_.size()) : 0; }

  absl::Duration retention() const;
  // The first position that retain_acked_messages keeps at `now`; the log's end if there is none.
  absl::StatusOr<Position> FirstRetainedAcked(absl::Time now) const;

  // Its running, in subscription_serving.cc.
  // Starts any use of the backlog: it checks that there is one, brings it up to date, counts as
  // activity and wakes the subscription. Gives the time.
  absl::StatusOr<absl::Time> Use();
  // As Use, for the server's own work, which does not keep a subscription from expiring.
  absl::StatusOr<absl::Time> CatchUp();
  // Stores what a client has done to the backlog. A refused exactly-once change is undone.
  absl::Status SaveBacklog();
  // For a Pull or a stream.
  absl::Status AddClient(std::shared_ptr<Consumer> consumer);
  void Remove(Consumer& consumer);
  // Lets a consumer that was given a batch have another.
  void Resume(Consumer& consumer);

  // DEADLINE_EXCEEDED while it has a backlog; `waker` then hears when to ask again.
  absl::Status CheckDrained(const Waker& waker);

  // Nacks messages that failed inside the server, and logs it as `what`.
  void Refuse(const Refusals& refusals, std::string_view what, absl::Time now,
              SubscriptionHistory::Note::Kind kind = SubscriptionHistory::Note::kFailed);
  // Logs a failure to deliver, at most once in a while.
  void Warn(std::string_view problem, FailureLog::Quotes quotes = FailureLog::Quotes::kNames);
  // Notes in the history why a delivery came to nothing, unless it is no longer the current one.
  void Remember(AckId id, std::string_view problem,
                SubscriptionHistory::Note::Kind kind = SubscriptionHistory::Note::kFailed);

  void OnPublished(absl::Time now);
  void OnTopicChanged();
  // For the broker. MarkWoken is false if it was already.
  bool MarkWoken() { return !std::exchange(woken_, true); }
  void Serve();

  RangeSet repeated;  // The unacked messages that a fault rule has had delivered again.

 private:
  absl::Status Open();
  absl::Status Save(stored::Subscription record, storage::Batch batch = {});
  absl::StatusOr<RangeSet> AckedAfterSeek(const v1::SeekRequest& request, absl::Time now) const;
  void StageLeavingTopic(storage::Batch& batch) const;
  void LeaveTopic(const absl::Status& reason);
  absl::Status CheckHasBacklog() const;

  void Add(std::shared_ptr<Consumer> consumer);
  void EndConsumers(const absl::Status& reason);
  void RestartConsumers();
  // How long a message waits after failing inside the server, which could otherwise repeat at once
  // and without end. None where a dead-letter topic will end its tries for good.
  Pause pause_after_failure() const;
  void NoteActivity(absl::Time now);
  absl::Duration unacked_retention() const;
  absl::Time expiry_time() const;
  absl::Status Tick(absl::Time now);
  absl::Status Dispatch(absl::Time now);
  bool MayHaveDrained();
  void WakeBy(absl::Time due);
  void OnTimer();

  Broker& broker_;
  const uint64_t id_;
  stored::Subscription record_;
  std::shared_ptr<Topic> topic_;
  std::unique_ptr<Backlog> backlog_;
  std::shared_ptr<TransformChain> transforms_;
  v1::BigQueryConfig::State export_state_ = v1::BigQueryConfig::ACTIVE;
  bool gone_ = false;

  std::list<std::shared_ptr<Consumer>> consumers_;  // The next in turn comes first.
  Wakers awaiting_drain_;
  bool woken_ = false;
  Position floor_ = 0;  // As last reported to the topic.
  absl::Time last_active_;
  absl::Time retention_due_ = absl::InfinitePast();  // No message expires before this.
  absl::Time timer_due_ = absl::InfiniteFuture();
  Timer timer_;
  SubscriptionHistory history_{broker_.history_budget};
  FailureLog failures_;
};

}  // namespace sluice::pubsub
