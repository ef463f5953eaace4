#include "server/pubsub/inspection/search.h"

#include <numeric>
#include <ranges>

#include "server/common/proto_time.h"
#include "server/pubsub/limits.h"

namespace sluice::pubsub {
namespace {

constexpr size_t kGapsPerLock = 1000;

uint64_t FirstId(const LogRecord& record) { return record.message_id(record.positions().begin); }

std::optional<Sighting> FindIn(const LogRecord::Pointer& record, TopicHistory::Fate fate,
                               uint64_t id) {
  const auto [begin, end] = record->positions();
  if (id < FirstId(*record) || id > record->message_id(end - 1)) return std::nullopt;
  return Sighting{record, begin + (id - FirstId(*record)), fate};
}

// False if the visitor stopped.
bool VisitBackwards(const LogRecord::Pointer& record, TopicHistory::Fate fate, Visitor visit) {
  for (Position position = record->positions().end; position-- > record->positions().begin;) {
    if (!visit({record, position, fate})) return false;
  }
  return true;
}

// As many of the last records of `range` as may be held at once.
absl::StatusOr<std::deque<LogRecord::Pointer>> ReadLast(const TopicLog& log, Range range) {
  constexpr size_t kMostBytes = 4 << 20;
  std::deque<LogRecord::Pointer> records;
  size_t bytes = 0;
  RETURN_IF_ERROR(log.ReadStored(range.begin, [&](const LogRecord::Pointer& record) {
    if (record->positions().begin >= range.end) return false;
    for (; bytes > kMostBytes; records.pop_front()) bytes -= records.front()->memory();
    records.push_back(record);
    bytes += record->memory();
    return record->positions().end < range.end;
  }));
  return records;
}

// Reads a log without the lock. Consecutive ranges often lie in one record, which it reads once.
class LogReader {
 public:
  explicit LogReader(const TopicLog& log) : log_(log) {}

  // False if the visitor stopped.
  absl::StatusOr<bool> Visit(Range range, Visitor visit) {
    bool more = true;
    const auto go_through = [&](const LogRecord::Pointer& record) {
      last_ = record;
      range.begin = std::max(range.begin, record->positions().begin);
      for (; more && !range.empty() && range.begin < record->positions().end; ++range.begin) {
        more = visit({record, range.begin});
      }
      return more && !range.empty();
    };
    if (last_ != nullptr && !go_through(last_)) return more;
    if (!range.empty()) RETURN_IF_ERROR(log_.ReadStored(range.begin, go_through));
    return more;
  }

 private:
  const TopicLog& log_;
  LogRecord::Pointer last_;
};

}  // namespace

absl::Status VisitUnacked(const Subscription& subscription, Position from, Visitor visit) {
  std::shared_ptr<Topic> topic;
  Range rest = {from, UINT64_MAX};
  while (true) {
    std::vector<Range> gaps;
    {
      const Broker::Lock lock(subscription.broker());
      if (!subscription.has_backlog()) return absl::OkStatus();
      topic = subscription.topic();
      rest.end = std::min(rest.end, topic->log().end());
      for (Range gap; gaps.size() < kGapsPerLock &&
                      !(gap = FirstGap(subscription.backlog().acked(), rest)).empty();
           rest.begin = gap.end) {
        gaps.push_back(gap);
      }
    }
    LogReader reader(topic->log());
    for (const Range gap : gaps) {
      ASSIGN_OR_RETURN(const bool more, reader.Visit(gap, visit));
      if (!more) return absl::OkStatus();
    }
    if (gaps.size() < kGapsPerLock) return absl::OkStatus();
  }
}

absl::StatusOr<std::optional<Sighting>> FindById(Broker& broker, const Topic& topic, uint64_t id) {
  Range unknown;
  {
    const Broker::Lock lock(broker);
    const auto& entries = topic.history().entries();
    const auto after = std::ranges::upper_bound(
        entries, id, {}, [](const TopicHistory::Entry& entry) { return FirstId(*entry.record); });
    if (after != entries.begin()) {
      return FindIn(std::prev(after)->record, std::prev(after)->fate, id);
    }
    unknown = {topic.log().start(), topic.log().end()};
  }
  // Ids grow along the log.
  while (!unknown.empty()) {
    const Position probe = std::midpoint(unknown.begin, unknown.end);
    LogRecord::Pointer record;
    RETURN_IF_ERROR(topic.log().ReadStored(probe, [&record](const LogRecord::Pointer& first) {
      record = first;
      return false;
    }));
    if (record == nullptr) break;
    if (auto found = FindIn(record, TopicHistory::Fate::kStored, id)) return found;
    if (id > FirstId(*record)) {
      unknown.begin = record->positions().end;
    } else {
      unknown.end = std::min(probe, record->positions().begin);
    }
  }
  return std::nullopt;
}

KnownMessages KnownMessages::Of(const Topic& topic, size_t enough) {
  KnownMessages known = {.log = &topic.log(), .older = {topic.log().start(), topic.log().end()}};
  for (const TopicHistory::Entry& entry : std::views::reverse(topic.history().entries())) {
    known.newest_first.push_back(entry);
    if (entry.fate == TopicHistory::Fate::kStored)
      known.older.end = entry.record->positions().begin;
    if (topic.history().passed() - entry.passed_before >= enough) break;
  }
  return known;
}

absl::Status KnownMessages::VisitNewestFirst(Visitor visit) const {
  for (const TopicHistory::Entry& entry : newest_first) {
    if (!VisitBackwards(entry.record, entry.fate, visit)) return absl::OkStatus();
  }
  // The store reads forwards, so this goes back in steps, which grow while the records are small.
  Position step = 1;
  for (Range rest = older; !rest.empty();) {
    const Range last = {rest.end - std::min(step, rest.end - rest.begin), rest.end};
    ASSIGN_OR_RETURN(const auto records, ReadLast(*log, last));
    if (records.empty()) break;  // It has been trimmed meanwhile.
    for (const LogRecord::Pointer& record : std::views::reverse(records)) {
      if (!VisitBackwards(record, TopicHistory::Fate::kStored, visit)) return absl::OkStatus();
    }
    rest.end = records.front()->positions().begin;
    step = (last.end - rest.end) * 5 / 4 + 1;
  }
  return absl::OkStatus();
}

absl::StatusOr<Page> Page::Of(std::string_view field, int32_t size) {
  RETURN_IF_ERROR(limits::Check<int64_t>(field, size, 0, limits::kMessagesPerCall));
  Page page;
  ASSIGN_OR_RETURN(page.size_, PageSize(size));
  return page;
}

bool Page::Add(const Sighting& message) {
  constexpr size_t kMostBytes = 3 << 20;
  bytes_ += message.bytes().size();
  overflowed = room() == 0 || (bytes_ > kMostBytes && !messages.empty());
  if (!overflowed) messages.push_back(message);
  return !overflowed;
}

absl::Status Show(const Sighting& message, v1::PubsubMessage& out) {
  if (!out.ParseFromString(message.bytes())) {
    return absl::DataLossError("A stored message is damaged.");
  }
  out.set_message_id(absl::StrCat(message.id()));
  *out.mutable_publish_time() = ToProto(message.record->publish_time());
  return absl::OkStatus();
}

}  // namespace sluice::pubsub
