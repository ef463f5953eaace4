#include "server/pubsub/resources/snapshot.h"

#include "server/common/log.h"
#include "server/common/proto_time.h"
#include "server/pubsub/engine/message.h"
#include "server/pubsub/iam/policy_key.h"
#include "server/pubsub/limits.h"
#include "server/pubsub/resources/subscription.h"

namespace sluice::pubsub {
namespace {

// Finds what a subscription's filter hides in its backlog. The log is read a slice at a time under
// the broker's lock, and the filter is applied outside it.
class FilterScan {
 public:
  // Needs the lock. False once the backlog has been seen, as far as it went when the scan began.
  absl::StatusOr<bool> ReadSlice(const Subscription& source) {
    const Backlog& backlog = source.backlog();
    const TopicLog& log = source.topic()->log();
    // A namesake, or a seek to before the start, makes it begin again.
    if (source.id() != source_id_ || backlog.floor() < start_) {
      source_id_ = source.id();
      filter_ = backlog.policy().filter;
      start_ = next_ = backlog.floor();
      end_ = filter_ ? log.end() : 0;
      hidden_ = {};
    }
    if (backlog.floor() > next_) start_ = next_ = backlog.floor();
    for (int64_t cost = 0; next_ < end_ && cost < kSliceCost;) {
      ASSIGN_OR_RETURN(const auto record, log.Find(next_, TopicLog::Access::kSequential));
      cost += ScanCost(*record);
      next_ = record->positions().end;
      slice_.push_back(record);
    }
    return !slice_.empty();
  }

  void FilterSlice() {
    for (const LogRecord::Pointer& record : std::exchange(slice_, {})) {
      for (Position at = record->positions().begin; at < record->positions().end; ++at) {
        if (filter_ && !filter_->Matches(Message::Of(record->message(at))))
          hidden_.Add(Range::Only(at));
      }
    }
  }

  RangeSet TakeHidden() { return std::move(hidden_); }

 private:
  static constexpr int64_t kSliceCost = 2000;

  uint64_t source_id_ = 0;
  std::optional<Filter> filter_;
  Position start_ = 0;
  Position next_ = 0;
  Position end_ = 0;
  std::vector<LogRecord::Pointer> slice_;
  RangeSet hidden_;
};

}  // namespace

Snapshot& Snapshot::Restore(Broker& broker, stored::Snapshot record, std::shared_ptr<Topic> topic) {
  const absl::Time expires = FromProto(record.resource().expire_time());
  const auto snapshot = std::make_shared<Snapshot>(broker, std::move(record), std::move(topic));
  broker.snapshots.entries.emplace(snapshot->name(), snapshot);
  snapshot->topic_->snapshots.emplace(snapshot->name(), snapshot.get());
  snapshot->expiry_ =
      broker.Schedule(broker.runtime.clock, expires, *snapshot, &Snapshot::OnExpired);
  return *snapshot;
}

absl::StatusOr<v1::Snapshot> Snapshot::Create(Broker& broker,
                                              const v1::CreateSnapshotRequest& request) {
  RETURN_IF_ERROR(RefuseUnknownFields(request));
  if (!request.tags().empty()) return NotSupported("tags on a snapshot");
  RETURN_IF_ERROR(broker.rules.CheckLabels(request.labels()));
  for (FilterScan scan;; scan.FilterSlice()) {
    const Broker::Lock lock(broker);
    ASSIGN_OR_RETURN(const auto source, broker.subscriptions.Find(request.subscription()));
    RETURN_IF_ERROR(source->Use().status());
    ASSIGN_OR_RETURN(const bool more, scan.ReadSlice(*source));
    if (!more) return Store(*source, request, scan.TakeHidden());
  }
}

absl::StatusOr<v1::Snapshot> Snapshot::Store(Subscription& source,
                                             const v1::CreateSnapshotRequest& request,
                                             RangeSet filtered) {
  Broker& broker = source.broker();
  ASSIGN_OR_RETURN(const uint64_t id, broker.store.NewId());
  const std::string name =
      request.name().empty() ? broker.snapshots.GenerateName(source.name(), id) : request.name();
  RETURN_IF_ERROR(broker.snapshots.CheckAvailable(name));
  const absl::Time now = broker.runtime.clock.Now();

  // Another subscription may seek to it, so what this one's filter hides is written down as acked.
  RangeSet acked = std::move(filtered);
  for (const auto& [begin, end] : source.backlog().acked().ranges()) acked.Add({begin, end});
  const TopicLog& log = source.topic()->log();
  absl::Time oldest = now;
  if (acked.NextMissing(0) < log.end()) {
    ASSIGN_OR_RETURN(oldest, log.PublishTime(acked.NextMissing(0)));
  }
  const absl::Time expires = oldest + limits::kSnapshotLifetime;
  if (expires < now + limits::kShortestSnapshot) {
    return absl::FailedPreconditionError(
        "The subscription's backlog is too old: the snapshot would expire in less than an hour.");
  }

  stored::Snapshot record;
  record.set_id(id);
  record.set_topic_id(source.topic()->id());
  record.mutable_resource()->set_name(name);
  *record.mutable_resource()->mutable_labels() = request.labels();
  *record.mutable_resource()->mutable_expire_time() = ToProto(expires);
  for (const auto& [begin, end] : acked.ranges()) {
    record.add_acked_bounds(begin);
    record.add_acked_bounds(end);
  }
  RETURN_IF_ERROR(broker.store.Put(Records().Number(id), record.SerializeAsString()));
  return Restore(broker, std::move(record), source.topic()).Describe();
}

absl::StatusOr<v1::Snapshot> Snapshot::Update(const v1::UpdateSnapshotRequest& request) {
  stored::Snapshot record = record_;
  RETURN_IF_ERROR(
      ApplyUpdateMask(request.update_mask(), request.snapshot(), *record.mutable_resource()));
  RETURN_IF_ERROR(broker_.rules.CheckLabels(record.resource().labels()));
  RETURN_IF_ERROR(broker_.store.Put(Records().Number(id()), record.SerializeAsString()));
  record_ = std::move(record);
  return Describe();
}

absl::Status Snapshot::Delete() {
  storage::Batch batch;
  batch.Delete(Records().Number(id()));
  batch.Delete(PolicyKey(id()));
  topic_->StageDeletionIfLastUser(batch);
  RETURN_IF_ERROR(broker_.store.Write(batch));
  Forget();
  return absl::OkStatus();
}

void Snapshot::Forget() {
  const auto keep_alive = shared_from_this();
  broker_.snapshots.entries.erase(name());
  topic_->snapshots.erase(name());
  std::exchange(topic_, nullptr)->TrimSoon();
}

void Snapshot::OnExpired() {
  constexpr absl::Duration kPause = absl::Seconds(10);
  const absl::Status deleted = Delete();
  if (deleted.ok()) return;
  log::Error(deleted.message());
  Clock& clock = broker_.runtime.clock;
  expiry_ = broker_.Schedule(clock, clock.Now() + kPause, *this, &Snapshot::OnExpired);
}

v1::Snapshot Snapshot::Describe() const {
  v1::Snapshot snapshot = record_.resource();
  snapshot.set_topic(topic_->name());
  return snapshot;
}

Position Snapshot::floor() const {
  const auto& bounds = record_.acked_bounds();
  return bounds.empty() || bounds[0] > 0 ? 0 : bounds[1];
}

RangeSet Snapshot::acked() const {
  RangeSet acked;
  const auto& bounds = record_.acked_bounds();
  for (int i = 0; i + 1 < bounds.size(); i += 2) acked.Add({bounds[i], bounds[i + 1]});
  return acked;
}

}  // namespace sluice::pubsub
