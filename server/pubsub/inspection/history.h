#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <absl/container/btree_map.h>
#include <absl/time/clock.h>

#include "server/pubsub/engine/topic_log.h"

// What inspection needs and delivery has no use for. It lives in memory only, and all of it needs
// the broker's lock.
namespace sluice::pubsub {

class History;

// The memory that all histories share. Room is made in those that hold more than an equal share,
// so a busy topic does not wipe out what is known of a quiet one.
class HistoryBudget {
 private:
  friend class History;
  static constexpr size_t kBytes = 16 << 20;

  void MakeRoom();

  size_t used_ = 0;
  std::list<History*> holders_;  // Those that are not empty. The last to give way comes first.
};

// Its owner clears it under the lock, because the owner's destructor may run outside it.
class History {
 public:
  explicit History(HistoryBudget& budget) : budget_(budget) {}
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  virtual ~History() = default;

  void Clear();

 protected:
  void Hold(size_t bytes);
  void Release(size_t bytes);
  // May forget anything, here or in another history.
  void KeepToBudget() { budget_.MakeRoom(); }

 private:
  friend class HistoryBudget;

  virtual void ForgetOldest() = 0;

  HistoryBudget& budget_;
  size_t bytes_ = 0;
  std::list<History*>::iterator place_;
};

// A topic's latest messages, in order of id. Those that were stored share their log record.
class TopicHistory final : public History {
 public:
  enum class Fate { kStored, kHadNoSubscription, kDroppedByTransform };
  struct Entry {
    LogRecord::Pointer record;  // Its positions are the log's only if it was stored.
    Fate fate = Fate::kStored;
    uint64_t passed_before = 0;  // passed(), before this entry.
  };

  using History::History;

  // Tells it from the history of a namesake, or of the same topic before a restart.
  uint64_t id() const { return id_; }
  const std::deque<Entry>& entries() const { return entries_; }
  // Since the server's start: every message, and those that no transform dropped.
  uint64_t published() const { return published_; }
  uint64_t passed() const { return passed_; }

  void Add(LogRecord::Pointer record, Fate fate = Fate::kStored);
  void AddUnstored(std::span<const TopicLog::Entry> messages, uint64_t first_message_id,
                   absl::Time now, Fate fate);

 private:
  void ForgetOldest() override;

  const uint64_t id_ = absl::GetCurrentTimeNanos();
  std::deque<Entry> entries_;
  uint64_t published_ = 0;
  uint64_t passed_ = 0;
};

// The unusual things that happened to a subscription's messages. A plain ack leaves no note.
class SubscriptionHistory final : public History {
 public:
  struct Note {
    enum Kind { kFailed, kRefusedByTable, kDropped, kDeadLettered, kExpired, kSoughtPast };

    Kind kind = kFailed;
    std::string error;  // The latest failure.
    // Of a dead letter. It has no id if a transform of its new topic dropped it.
    int attempts = 0;
    std::string dead_letter_topic;
    uint64_t dead_letter_id = 0;
  };

  using History::History;

  const Note* Find(Position position) const;
  // Whether a message that has no note may once have had one.
  bool MayHaveForgotten(Position position) const { return position < forgotten_before_; }
  // Whether the subscription has had the message at some time since the server's start.
  bool HasReached(Position position) const { return position >= lowest_floor_; }

  void Set(Range range, Note note);
  // Keeps the error of the message's last failure.
  void SetDeadLettered(Position position, int attempts, std::string_view topic, uint64_t new_id);
  // For the messages in `range` that `acked` lacks.
  void SetUnacked(const RangeSet& acked, Range range, Note::Kind kind);
  void OnRestore(const RangeSet& acked);
  void OnOpen(Position floor) { lowest_floor_ = std::min(lowest_floor_, floor); }
  void OnSeek(const RangeSet& acked_before, const RangeSet& acked_after);

  // Counts since the server's start.
  int64_t delivered = 0;
  int64_t dead_lettered = 0;
  int64_t settled_by_earlier_backlogs = 0;  // A seek replaces the backlog.

 private:
  struct Stretch {
    Position begin;
    Note note;
  };
  using Notes = absl::btree_map<Position, Stretch>;

  static size_t SizeOf(const Note& note);
  void Insert(Range range, Note note);
  void Erase(Range range);
  void ForgetOldest() override;

  Notes notes_by_end_;  // They do not overlap.
  Position forgotten_before_ = 0;
  Position lowest_floor_ = UINT64_MAX;
};

// The first stretch of `range` that `set` lacks; empty if there is none.
inline Range FirstGap(const RangeSet& set, Range range) {
  const Position begin = set.NextMissing(range.begin);
  return {begin, std::min(range.end, set.NextPresent(begin))};
}

}  // namespace sluice::pubsub
