#pragma once

#include <memory>

#include "server/pubsub/resources/topic.h"

namespace sluice::pubsub {

// A copy of a subscription's position, which keeps its topic's log from there on until it expires.
// All of it but Create needs the broker's lock.
class Snapshot : public std::enable_shared_from_this<Snapshot> {
 public:
  static storage::Key Records() { return storage::Key::Meta("pn"); }

  Snapshot(Broker& broker, stored::Snapshot record, std::shared_ptr<Topic> topic)
      : broker_(broker), record_(std::move(record)), topic_(std::move(topic)) {}
  static Snapshot& Restore(Broker& broker, stored::Snapshot record, std::shared_ptr<Topic> topic);
  // It takes the lock itself, and belongs on a worker: it may read a whole backlog.
  static absl::StatusOr<v1::Snapshot> Create(Broker& broker,
                                             const v1::CreateSnapshotRequest& request);
  absl::StatusOr<v1::Snapshot> Update(const v1::UpdateSnapshotRequest& request);
  absl::Status Delete();
  // Drops it from memory alone.
  void Forget();

  uint64_t id() const { return record_.id(); }
  bool gone() const { return topic_ == nullptr; }
  const std::string& name() const { return record_.resource().name(); }
  v1::Snapshot Describe() const;
  const std::shared_ptr<Topic>& topic() const { return topic_; }

  Position floor() const;
  RangeSet acked() const;

 private:
  static absl::StatusOr<v1::Snapshot> Store(Subscription& source,
                                            const v1::CreateSnapshotRequest& request,
                                            RangeSet filtered);
  void OnExpired();

  Broker& broker_;
  stored::Snapshot record_;
  std::shared_ptr<Topic> topic_;
  Timer expiry_;
};

}  // namespace sluice::pubsub
