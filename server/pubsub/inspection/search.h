#pragma once

#include <absl/functional/function_ref.h>

#include "server/pubsub/inspection/outcome.h"

// Ways to find messages. They hold the broker's lock only briefly. A visitor runs outside it, and
// gives false to stop.
namespace sluice::pubsub {

using Visitor = absl::FunctionRef<bool(const Sighting&)>;

// The unacked messages from `from` on, oldest first, whether or not they match the filter.
absl::Status VisitUnacked(const Subscription& subscription, Position from, Visitor visit);

absl::StatusOr<std::optional<Sighting>> FindById(Broker& broker, const Topic& topic, uint64_t id);

// A topic's messages at one moment: its history, and the part of its log that lies before that.
struct KnownMessages {
  // Needs the lock. It takes only as much history as holds `enough` messages that were not dropped.
  static KnownMessages Of(const Topic& topic, size_t enough = SIZE_MAX);

  absl::Status VisitNewestFirst(Visitor visit) const;

  std::vector<TopicHistory::Entry> newest_first;
  const TopicLog* log = nullptr;
  Range older;
};

// The messages for one response, which stays within what a plain gRPC channel accepts.
class Page {
 public:
  // `field` names the size in an error.
  static absl::StatusOr<Page> Of(std::string_view field, int32_t size);

  size_t room() const { return size_ - messages.size(); }
  // False if it is left out.
  bool Add(const Sighting& message);

  std::vector<Sighting> messages;
  bool overflowed = false;

 private:
  size_t size_ = 0;
  size_t bytes_ = 0;
};

absl::Status Show(const Sighting& message, v1::PubsubMessage& out);

}  // namespace sluice::pubsub
