#include "server/pubsub/inspection/history.h"

#include <vector>

namespace sluice::pubsub {
namespace {

size_t SizeOfEntry(const LogRecord& record) {
  constexpr size_t kAllocatorOverhead = 64;
  return sizeof(TopicHistory::Entry) + record.memory() + kAllocatorOverhead;
}

Position EndOf(const RangeSet& set) { return set.empty() ? 0 : set.ranges().rbegin()->second; }

}  // namespace

void HistoryBudget::MakeRoom() {
  while (used_ > kBytes) {
    if (History& first = *holders_.front(); first.bytes_ * holders_.size() >= kBytes) {
      first.ForgetOldest();
    } else {
      holders_.splice(holders_.end(), holders_, holders_.begin());
    }
  }
}

void History::Clear() {
  while (bytes_ > 0) ForgetOldest();
}

void History::Hold(size_t bytes) {
  if (bytes_ == 0) place_ = budget_.holders_.insert(budget_.holders_.end(), this);
  bytes_ += bytes;
  budget_.used_ += bytes;
}

void History::Release(size_t bytes) {
  bytes_ -= bytes;
  budget_.used_ -= bytes;
  if (bytes_ == 0) budget_.holders_.erase(place_);
}

void TopicHistory::Add(LogRecord::Pointer record, Fate fate) {
  const uint64_t count = record->positions().end - record->positions().begin;
  Hold(SizeOfEntry(*record));
  entries_.push_back({std::move(record), fate, passed_});
  published_ += count;
  if (fate != Fate::kDroppedByTransform) passed_ += count;
  KeepToBudget();
}

void TopicHistory::AddUnstored(std::span<const TopicLog::Entry> messages, uint64_t first_message_id,
                               absl::Time now, Fate fate) {
  if (messages.empty()) return;
  std::vector<std::string_view> bytes;
  bytes.reserve(messages.size());
  for (const TopicLog::Entry& entry : messages) bytes.push_back(entry.message);
  Add(LogRecord::Parse(bytes.size(), LogRecord::Serialize(first_message_id, now, "", bytes))
          .value(),
      fate);
}

void TopicHistory::ForgetOldest() {
  Release(SizeOfEntry(*entries_.front().record));
  entries_.pop_front();
}

const SubscriptionHistory::Note* SubscriptionHistory::Find(Position position) const {
  const auto found = notes_by_end_.upper_bound(position);
  if (found == notes_by_end_.end() || found->second.begin > position) return nullptr;
  return &found->second.note;
}

void SubscriptionHistory::Set(Range range, Note note) {
  Erase(range);
  Insert(range, std::move(note));
  KeepToBudget();
}

void SubscriptionHistory::SetDeadLettered(Position position, int attempts, std::string_view topic,
                                          uint64_t new_id) {
  ++dead_lettered;
  const Note* const failure = Find(position);
  Set(Range::Only(position), {Note::kDeadLettered, failure == nullptr ? "" : failure->error,
                              attempts, std::string(topic), new_id});
}

void SubscriptionHistory::SetUnacked(const RangeSet& acked, Range range, Note::Kind kind) {
  for (Range gap; !(gap = FirstGap(acked, range)).empty(); range.begin = gap.end) Set(gap, {kind});
}

void SubscriptionHistory::OnRestore(const RangeSet& acked) { forgotten_before_ = EndOf(acked); }

void SubscriptionHistory::OnSeek(const RangeSet& acked_before, const RangeSet& acked_after) {
  Range rest = {0, UINT64_MAX};
  for (Range gap; !(gap = FirstGap(acked_after, rest)).empty(); rest.begin = gap.end) Erase(gap);
  for (const auto& [begin, end] : acked_after.ranges()) {
    SetUnacked(acked_before, {begin, end}, Note::kSoughtPast);
  }
}

size_t SubscriptionHistory::SizeOf(const Note& note) {
  // The tree's nodes may be half empty.
  return 2 * sizeof(Notes::value_type) + note.error.size() + note.dead_letter_topic.size();
}

void SubscriptionHistory::Insert(Range range, Note note) {
  if (range.empty()) return;
  Hold(SizeOf(note));
  notes_by_end_.emplace(range.end, Stretch{range.begin, std::move(note)});
}

void SubscriptionHistory::Erase(Range range) {
  for (auto next = notes_by_end_.upper_bound(range.begin);
       next != notes_by_end_.end() && next->second.begin < range.end;
       next = notes_by_end_.upper_bound(range.begin)) {
    const Position end = next->first;
    const Stretch old = std::move(next->second);
    notes_by_end_.erase(next);
    Release(SizeOf(old.note));
    Insert({old.begin, range.begin}, old.note);
    Insert({range.end, end}, old.note);
  }
}

void SubscriptionHistory::ForgetOldest() {
  const auto oldest = notes_by_end_.begin();
  forgotten_before_ = std::max(forgotten_before_, oldest->first);
  Release(SizeOf(oldest->second.note));
  notes_by_end_.erase(oldest);
}

}  // namespace sluice::pubsub
