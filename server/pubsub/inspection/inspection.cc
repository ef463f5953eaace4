#include "server/pubsub/inspection/inspection.h"

#include <absl/strings/numbers.h>

#include "server/common/proto_time.h"
#include "server/pubsub/inspection/search.h"
#include "server/pubsub/inspection/tail.h"

namespace sluice::pubsub {
namespace {

using Fate = TopicHistory::Fate;
using transport::MethodTable;

// How far into a backlog a status looks for messages that the filter will pass over.
constexpr int64_t kFilterLookAheadBytes = 1 << 20;

// Needs the lock.
absl::Status DescribeBacklog(const Subscription& subscription, shown::SubscriptionStatus& status) {
  const SubscriptionHistory& history = subscription.history();
  *status.mutable_settings() = subscription.Describe();
  status.set_delivered(history.delivered);
  status.set_dead_lettered(history.dead_lettered);
  status.set_acked(history.settled_by_earlier_backlogs - history.dead_lettered +
                   (subscription.has_backlog() ? subscription.backlog().settled() : 0));
  status.set_consumers(subscription.clients());
  status.set_last_error(subscription.failures().latest());
  if (!subscription.has_backlog()) return absl::OkStatus();

  const Backlog& backlog = subscription.backlog();
  const TopicLog& log = subscription.topic()->log();
  const uint64_t unacked = backlog.acked().CountMissing(log.end());
  status.set_backlog(static_cast<int64_t>(unacked));
  status.set_leased(backlog.leased());
  if (unacked == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const absl::Time oldest, log.PublishTime(backlog.floor()));
  *status.mutable_oldest_unacked_publish_time() = ToProto(oldest);
  return absl::OkStatus();
}

// A filter sees a message only when its turn comes, so the backlog may hold some that do not match.
absl::Status DiscountFiltered(const Subscription& subscription, const Filter& filter,
                              shown::SubscriptionStatus& status) {
  int64_t left = status.backlog();
  int64_t budget = kFilterLookAheadBytes;
  bool matched = false;
  RETURN_IF_ERROR(VisitUnacked(subscription, 0, [&](const Sighting& message) {
    if (!matched) {
      *status.mutable_oldest_unacked_publish_time() = ToProto(message.record->publish_time());
    }
    if (filter.Matches(Message::Of(message.bytes()))) {
      matched = true;
    } else {
      status.set_backlog(status.backlog() - 1);
    }
    budget -= std::ssize(message.bytes()) + kEnvelopeBytes;
    return --left > 0 && budget > 0;
  }));
  if (status.backlog() == 0) status.clear_oldest_unacked_publish_time();
  return absl::OkStatus();
}

absl::StatusOr<shown::PeekMessagesResponse> Peek(Broker& broker,
                                                 const shown::PeekMessagesRequest& request) {
  ASSIGN_OR_RETURN(Page page, Page::Of("page_size", request.page_size()));
  Position from = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &from)) {
    return InvalidArgument("Invalid page token (page_token=", Shorten(request.page_token()), ").");
  }
  std::shared_ptr<Subscription> subscription;
  std::optional<Filter> filter;
  {
    const Broker::Lock lock(broker);
    ASSIGN_OR_RETURN(subscription, broker.subscriptions.Find(request.subscription()));
    RETURN_IF_ERROR(subscription->CatchUp().status());
    filter = subscription->backlog().policy().filter;
  }

  shown::PeekMessagesResponse response;
  RETURN_IF_ERROR(VisitUnacked(*subscription, from, [&](const Sighting& message) {
    if ((filter && !filter->Matches(Message::Of(message.bytes()))) || page.Add(message))
      return true;
    response.set_next_page_token(absl::StrCat(message.position));
    return false;
  }));
  for (const Sighting& message : page.messages) {
    RETURN_IF_ERROR(Show(message, *response.add_messages()->mutable_message()));
  }
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const absl::Time now, subscription->CatchUp());
  for (int i = 0; i < response.messages_size(); ++i) {
    *response.mutable_messages(i)->mutable_outcome() =
        OutcomeOf(*subscription, page.messages[i], now);
  }
  return response;
}

absl::StatusOr<Page> FindToTrace(Broker& broker, const Topic& topic,
                                 const shown::TraceMessageRequest& request) {
  ASSIGN_OR_RETURN(Page page, Page::Of("max_messages", request.max_messages()));
  if (request.message_id().empty() == request.attribute().empty()) {
    return InvalidArgument("A trace needs either a message_id or an attribute.");
  }
  if (request.attribute().empty()) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(request.message_id(), &id)) {
      return InvalidArgument("The message_id ", Quote(request.message_id()), " is not a number.");
    }
    ASSIGN_OR_RETURN(const std::optional<Sighting> found, FindById(broker, topic, id));
    if (found) page.Add(*found);
    return page;
  }

  const std::vector<std::string_view> wanted =
      absl::StrSplit(request.attribute(), absl::MaxSplits('=', 1));
  const auto consider = [&](const Sighting& message) {
    const std::optional<std::string_view> value = Message::Of(message.bytes()).Find(wanted[0]);
    const bool matches = value && (wanted.size() == 1 || *value == wanted[1]);
    return !matches || page.Add(message);
  };
  KnownMessages known;
  {
    const Broker::Lock lock(broker);
    known = KnownMessages::Of(topic);
  }
  RETURN_IF_ERROR(known.VisitNewestFirst(consider));
  std::ranges::reverse(page.messages);
  return page;
}

absl::StatusOr<shown::TraceMessageResponse> Trace(Broker& broker,
                                                  const shown::TraceMessageRequest& request) {
  std::shared_ptr<Topic> topic;
  {
    const Broker::Lock lock(broker);
    ASSIGN_OR_RETURN(topic, broker.topics.Find(request.topic()));
  }
  ASSIGN_OR_RETURN(const Page page, FindToTrace(broker, *topic, request));
  shown::TraceMessageResponse response;
  response.set_more(page.overflowed);
  for (const Sighting& message : page.messages) {
    auto& trace = *response.add_traces();
    RETURN_IF_ERROR(Show(message, *trace.mutable_message()));
    if (message.fate == Fate::kDroppedByTransform) {
      trace.set_dropped_by_topic_transform(true);
      trace.set_detail("A transform of the topic returned null, so no subscription saw it.");
    } else if (message.fate == Fate::kHadNoSubscription) {
      trace.set_detail("The topic had no subscription at the time, so it was not kept.");
    }
  }

  std::vector<std::shared_ptr<Subscription>> subscriptions;
  {
    const Broker::Lock lock(broker);
    for (const auto& [name, subscription] : broker.subscriptions.entries) {
      const bool detached = !subscription->has_backlog();
      if (detached ? subscription->settings().topic() == request.topic()
                   : subscription->topic() == topic) {
        subscriptions.push_back(subscription);
      }
    }
  }
  for (const std::shared_ptr<Subscription>& subscription : subscriptions) {
    const Broker::Lock lock(broker);
    if (subscription->gone()) continue;
    if (subscription->has_backlog()) RETURN_IF_ERROR(subscription->CatchUp().status());
    const absl::Time now = broker.runtime.clock.Now();
    for (int i = 0; i < response.traces_size(); ++i) {
      if (page.messages[i].fate == Fate::kDroppedByTransform) continue;
      *response.mutable_traces(i)->add_outcomes() = OutcomeOf(*subscription, page.messages[i], now);
    }
  }
  return response;
}

}  // namespace

absl::Status AddStatus(Broker& broker, std::string_view project_id, shown::ServerStatus& status) {
  const auto is_wanted = [&](std::string_view name) {
    const std::string_view id = ProjectId(name);
    if (status.project_ids().empty() || *status.project_ids().rbegin() != id) {
      status.add_project_ids(id);
    }
    return project_id.empty() || id == project_id;
  };
  std::vector<std::shared_ptr<Subscription>> subscriptions;
  {
    const Broker::Lock lock(broker);
    for (const auto& [name, topic] : broker.topics.entries) {
      if (!is_wanted(name)) continue;
      shown::TopicStatus& entry = *status.add_topics();
      entry.set_name(name);
      entry.set_published(static_cast<int64_t>(topic->history().published()));
      entry.set_last_error(topic->failures().latest());
    }
    for (const auto& [name, subscription] : broker.subscriptions.entries) {
      if (is_wanted(name)) subscriptions.push_back(subscription);
    }
  }
  for (const std::shared_ptr<Subscription>& subscription : subscriptions) {
    shown::SubscriptionStatus entry;
    std::optional<Filter> filter;
    {
      const Broker::Lock lock(broker);
      if (subscription->gone()) continue;
      RETURN_IF_ERROR(DescribeBacklog(*subscription, entry));
      if (entry.backlog() > entry.leased()) filter = subscription->backlog().policy().filter;
    }
    if (filter) RETURN_IF_ERROR(DiscountFiltered(*subscription, *filter, entry));
    *status.add_subscriptions() = std::move(entry);
  }
  return absl::OkStatus();
}

void RegisterInspection(MethodTable& table, Broker& broker) {
  const auto add = [&](std::string_view method, transport::UnaryHandler handler) {
    table.AddUnary(absl::StrCat("sluice.v1.Inspection.", method),
                   transport::OnWorkers(broker.runtime.workers, std::move(handler)));
  };
  add("PeekMessages",
      MethodTable::Adapt<shown::PeekMessagesRequest>(std::bind_front(Peek, std::ref(broker))));
  add("TraceMessage",
      MethodTable::Adapt<shown::TraceMessageRequest>(std::bind_front(Trace, std::ref(broker))));
  add("TailMessages", std::bind_front(TailMessages, std::ref(broker)));
}

}  // namespace sluice::pubsub
