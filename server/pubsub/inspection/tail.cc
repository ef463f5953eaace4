#include "server/pubsub/inspection/tail.h"

#include <absl/strings/numbers.h>

#include "server/common/proto_time.h"
#include "server/pubsub/inspection/search.h"
#include "server/pubsub/limits.h"
#include "server/transport/method_table.h"

namespace sluice::pubsub {
namespace {

using Fate = TopicHistory::Fate;

constexpr absl::Duration kUsualTailWait = absl::Seconds(10);
constexpr absl::Duration kLongestTailWait = absl::Minutes(1);

// One call of TailMessages.
//   cursor := history_id "-" passed
// Under another history's id the count means nothing, and all of this one is new.
class Tail : public std::enable_shared_from_this<Tail> {
 public:
  Tail(Broker& broker, std::shared_ptr<transport::UnaryCall> call)
      : broker_(broker), call_(std::move(call)) {}

  void Start() {
    const absl::StatusOr<bool> waits = Open();
    if (!waits.ok()) return call_->Reply(waits.status());
    if (!*waits) return Answer();
    call_->OnCancel(StopWaitingLater());
  }

 private:
  absl::StatusOr<bool> Open() {
    ASSIGN_OR_RETURN(const auto request,
                     transport::ParseRequest<shown::TailMessagesRequest>(call_->request()));
    ASSIGN_OR_RETURN(page_, Page::Of("max_messages", request.max_messages()));
    const absl::Duration wait = request.has_wait() ? FromProto(request.wait()) : kUsualTailWait;
    RETURN_IF_ERROR(limits::CheckDuration("wait", wait, absl::ZeroDuration(), kLongestTailWait));
    name_ = request.topic();

    const Broker::Lock lock(broker_);
    ASSIGN_OR_RETURN(topic_, broker_.topics.Find(name_));
    if (request.cursor().empty()) return false;
    ASSIGN_OR_RETURN(seen_, ParseCursor(request.cursor()));
    if (seen_ < topic_->history().passed() || wait == absl::ZeroDuration()) return false;
    wake_ = std::make_shared<const std::function<void()>>([self = shared_from_this()] {
      self->wake_ = nullptr;
      self->broker_.runtime.workers.Post([self] { self->Answer(); });
    });
    topic_->tails.Add(wake_);
    Clock& clock = broker_.runtime.real_clock;
    timer_ = clock.Schedule(clock.Now() + wait, StopWaitingLater());
    return true;
  }

  absl::StatusOr<uint64_t> ParseCursor(std::string_view cursor) const {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(cursor, absl::MaxSplits('-', 1));
    uint64_t history_id = 0;
    uint64_t seen = 0;
    if (absl::SimpleAtoi(parts.first, &history_id) && absl::SimpleAtoi(parts.second, &seen)) {
      if (history_id != topic_->history().id()) return 0;
      if (seen <= topic_->history().passed()) return seen;
    }
    return InvalidArgument("Invalid cursor ", Quote(cursor), ".");
  }

  absl::AnyInvocable<void()> StopWaitingLater() {
    return [weak = weak_from_this()] {
      const std::shared_ptr<Tail> self = weak.lock();
      if (self == nullptr) return;
      const Broker::Lock lock(self->broker_);
      if (const auto wake = self->wake_) (*wake)();
    };
  }

  void Answer() { call_->Reply(Respond()); }

  absl::StatusOr<std::string> Respond() {
    shown::TailMessagesResponse response;
    KnownMessages latest;
    {
      const Broker::Lock lock(broker_);
      if (topic_->deleted()) return ResourceNotFound(ShortId(name_));
      uint64_t passed = topic_->history().passed();
      if (seen_) {
        passed = TakeSince(*seen_);
        response.set_missed(static_cast<int64_t>(passed - *seen_ - page_.messages.size()));
      } else {
        latest = KnownMessages::Of(*topic_, page_.room());
      }
      response.set_cursor(absl::StrCat(topic_->history().id(), "-", passed));
    }
    if (!seen_) {
      RETURN_IF_ERROR(latest.VisitNewestFirst([this](const Sighting& message) {
        return message.fate == Fate::kDroppedByTransform ||
               (page_.Add(message) && page_.room() > 0);
      }));
      std::ranges::reverse(page_.messages);
    }
    for (const Sighting& message : page_.messages) {
      RETURN_IF_ERROR(Show(message, *response.add_messages()));
    }
    return response.SerializeAsString();
  }

  // Gives how many have passed, up to the last that it took.
  uint64_t TakeSince(uint64_t seen) {
    const auto& entries = topic_->history().entries();
    auto entry = std::ranges::upper_bound(entries, seen, {}, &TopicHistory::Entry::passed_before);
    if (entry != entries.begin()) --entry;
    for (; entry != entries.end(); ++entry) {
      if (entry->fate == Fate::kDroppedByTransform) continue;
      const auto [begin, end] = entry->record->positions();
      for (uint64_t i = std::max(seen, entry->passed_before) - entry->passed_before;
           begin + i < end; ++i) {
        if (!page_.Add({entry->record, begin + i})) return entry->passed_before + i;
      }
    }
    return topic_->history().passed();
  }

  Broker& broker_;
  const std::shared_ptr<transport::UnaryCall> call_;
  std::string name_;
  std::shared_ptr<Topic> topic_;
  std::optional<uint64_t> seen_;
  Page page_;
  std::shared_ptr<const std::function<void()>> wake_;  // Keeps the call alive while it waits.
  Timer timer_;
};

}  // namespace

void TailMessages(Broker& broker, std::shared_ptr<transport::UnaryCall> call) {
  std::make_shared<Tail>(broker, std::move(call))->Start();
}

}  // namespace sluice::pubsub
