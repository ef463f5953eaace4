#pragma once

#include <span>
#include <vector>

#include "server/pubsub/engine/log_record.h"
#include "server/pubsub/engine/record_cache.h"
#include "storage/store.h"

namespace sluice::pubsub {

// A topic's messages in publish order, each stored once for all its subscriptions.
//   record key := Bulk("pl") log_id last_position      value := LogRecord
//   start key  := Meta("pb") log_id                    value := first position kept, as a varint
class TopicLog {
 public:
  // A serialized message and its ordering key.
  struct Entry {
    std::string_view message;
    std::string_view ordering_key;
  };
  enum class Access { kSequential, kScattered };

  static storage::Key AllRecords() { return storage::Key::Bulk("pl"); }
  static storage::Key AllStarts() { return storage::Key::Meta("pb"); }

  // An empty log, until Load.
  TopicLog(storage::Store& store, RecordCache& cache, uint64_t id)
      : store_(store), cache_(cache), id_(id) {}
  absl::Status Load();

  Position start() const { return start_; }
  Position end() const { return end_; }

  // Writes `entries`, which get consecutive message ids, together with what `batch` already holds.
  absl::Status Append(
      std::span<const Entry> entries, uint64_t first_message_id, absl::Time now,
      storage::Batch batch,
      absl::FunctionRef<void(const LogRecord::Pointer&)> on_written = [](const auto&) {});

  // The record that holds a position from start() up to end().
  absl::StatusOr<LogRecord::Pointer> Find(Position position, Access access) const;
  // Visits the records from the one that holds `position` on, until `visit` gives false. It reads
  // the store alone, so it needs no lock, and it passes over what has been trimmed.
  absl::Status ReadStored(Position position,
                          absl::FunctionRef<bool(const LogRecord::Pointer&)> visit) const;
  absl::StatusOr<absl::Time> PublishTime(Position position) const;
  // The first position, from `from` on, that was published at or after `time`; else end().
  absl::StatusOr<Position> FirstSince(absl::Time time, Position from) const;
  absl::StatusOr<Position> FirstYoungerThan(absl::Duration age, absl::Time now,
                                            Position from) const {
    return FirstSince(now - age + absl::Nanoseconds(1), from);
  }

  // Deletes what lies before `position`.
  absl::Status Trim(Position position);
  void StageDeletion(storage::Batch& batch);

 private:
  storage::Key Records() const { return AllRecords().Number(id_); }
  storage::Key StartKey() const { return AllStarts().Number(id_); }

  storage::Store& store_;
  RecordCache& cache_;
  const uint64_t id_;
  Position start_ = 0;
  Position end_ = 0;
  absl::Time last_publish_time_ = absl::InfinitePast();
};

}  // namespace sluice::pubsub
