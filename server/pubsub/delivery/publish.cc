#include "server/pubsub/delivery/publish.h"

#include <forward_list>

#include "server/common/wire.h"
#include "server/pubsub/delivery/intake.h"
#include "server/pubsub/limits.h"

namespace sluice::pubsub {
namespace {

// One publish request on its way to the log. It refers to the request's bytes.
class Publication {
 public:
  absl::Status Parse(std::string_view request, const Rules& rules) {
    RETURN_IF_ERROR(
        limits::Check<int64_t>("request_size", std::ssize(request), 0, limits::kPublishBytes));
    wire::Reader reader(request);
    for (wire::Field field; reader.Next(field);) {
      if (field.IsBytes(v1::PublishRequest::kTopicFieldNumber)) topic_name_ = field.bytes;
      if (!field.IsBytes(v1::PublishRequest::kMessagesFieldNumber)) continue;
      if (++count_ <= limits::kMessagesPerCall) entries_.push_back({field.bytes});
    }
    if (reader.malformed()) return Malformed();
    RETURN_IF_ERROR(limits::Check<int64_t>("message_count", count_, 1, limits::kMessagesPerCall));

    Message message;
    for (TopicLog::Entry& entry : entries_) {
      if (!message.Parse(entry.message)) return Malformed();
      entry.ordering_key = message.ordering_key;
      RETURN_IF_ERROR(rules.CheckMessage(message));
      RETURN_IF_ERROR(rules.CheckSameOrderingKey(entries_[0].ordering_key, entry.ordering_key));
      if (message.had_other_fields) entry.message = rewritten_.emplace_front(message.Serialize());
    }
    return absl::OkStatus();
  }

  std::string_view topic_name() const { return topic_name_; }

  absl::Status Process(const Intake& intake) {
    // Transforms may grow a request, but not without bound.
    constexpr int64_t kMostProcessedBytes = 3 * limits::kPublishBytes;
    int64_t bytes = 0;
    for (const TopicLog::Entry& entry : std::exchange(entries_, {})) {
      ASSIGN_OR_RETURN(std::optional<std::string> message, intake.Process(entry.message));
      dropped_.push_back(!message);
      if (!message) {
        dropped_entries_.push_back(entry);
        continue;
      }
      bytes += std::ssize(*message);
      RETURN_IF_ERROR(limits::Check("transformed_request_size", bytes, 0, kMostProcessedBytes));
      entries_.push_back({rewritten_.emplace_front(*std::move(message)), entry.ordering_key});
    }
    return absl::OkStatus();
  }

  // Needs the broker's lock.
  absl::Status AppendTo(Topic& topic) {
    if (topic.deleted()) return ResourceNotFound(ShortId(topic_name_));
    ASSIGN_OR_RETURN(first_id_, topic.Append(entries_, count_));
    if (!dropped_entries_.empty()) topic.NoteDropped(dropped_entries_, first_id_ + entries_.size());
    return absl::OkStatus();
  }

  // Dropped messages get the ids after those of the stored ones.
  std::string Response() const {
    std::string response;
    response.reserve(count_ * 16);
    uint64_t stored_id = first_id_;
    uint64_t dropped_id = first_id_ + entries_.size();
    for (int64_t i = 0; i < count_; ++i) {
      const absl::AlphaNum id(!dropped_.empty() && dropped_[i] ? dropped_id++ : stored_id++);
      wire::AppendBytesField(response, v1::PublishResponse::kMessageIdsFieldNumber, id.Piece());
    }
    return response;
  }

 private:
  static absl::Status Malformed() {
    return InvalidArgument("The request is not a valid PublishRequest.");
  }

  std::string_view topic_name_;
  int64_t count_ = 0;
  std::vector<TopicLog::Entry> entries_;
  std::forward_list<std::string> rewritten_;
  std::vector<bool> dropped_;  // Empty until Process.
  std::vector<TopicLog::Entry> dropped_entries_;
  uint64_t first_id_ = 0;
};

struct Destination {
  std::shared_ptr<Topic> topic;
  Intake intake;
};

// Gives the destination if the messages need processing first.
absl::StatusOr<std::optional<Destination>> AppendIfPlain(Broker& broker, std::string_view request,
                                                         Publication& publication) {
  RETURN_IF_ERROR(publication.Parse(request, broker.rules));
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(std::shared_ptr<Topic> topic, broker.topics.Find(publication.topic_name()));
  ASSIGN_OR_RETURN(Intake intake, Intake::Of(broker, *topic));
  if (!intake.does_nothing()) return Destination{std::move(topic), std::move(intake)};
  RETURN_IF_ERROR(publication.AppendTo(*topic));
  return std::nullopt;
}

absl::Status ProcessAndAppend(Broker& broker, const Destination& destination,
                              Publication& publication) {
  RETURN_IF_ERROR(publication.Process(destination.intake));
  const Broker::Lock lock(broker);
  return publication.AppendTo(*destination.topic);
}

void Answer(transport::UnaryCall& call, const Publication& publication,
            const absl::Status& status) {
  status.ok() ? call.Reply(publication.Response()) : call.Reply(status);
}

}  // namespace

void Publish(Broker& broker, std::shared_ptr<transport::UnaryCall> call) {
  Publication publication;
  absl::StatusOr<std::optional<Destination>> pending =
      AppendIfPlain(broker, call->request(), publication);
  if (!pending.ok() || !pending->has_value()) {
    Answer(*call, publication, pending.status());
    return;
  }
  const bool needs_worker = (*pending)->intake.needs_worker();
  auto finish = [&broker, call = std::move(call), destination = **std::move(pending),
                 publication = std::move(publication)]() mutable {
    Answer(*call, publication, ProcessAndAppend(broker, destination, publication));
  };
  needs_worker ? broker.runtime.workers.Post(std::move(finish)) : finish();
}

}  // namespace sluice::pubsub
