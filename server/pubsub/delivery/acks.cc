#include "server/pubsub/delivery/acks.h"

#include <absl/container/flat_hash_set.h>
#include <google/rpc/error_details.pb.h>
#include <utf8_validity.h>

#include "server/common/wire.h"
#include "server/pubsub/limits.h"
#include "server/pubsub/resources/subscription.h"
#include "server/transport/errors.h"

namespace sluice::pubsub {
namespace {

absl::Status InvalidAckId(std::string_view text) {
  return InvalidArgument("You have passed an invalid ack ID to the service (ack_id=", Shorten(text),
                         ").");
}

// Calls `apply` with the parsed ids and the time, stores the result, and gives what is to be
// reported.
template <typename Function>
absl::StatusOr<AckTexts> Apply(Subscription& subscription, const AckTexts& texts, Function apply) {
  ASSIGN_OR_RETURN(const absl::Time now, subscription.Use());
  const bool exactly_once = subscription.backlog().policy().exactly_once;
  std::vector<AckId> ids;
  ids.reserve(texts.size());
  for (const std::string_view text : texts) {
    const std::optional<AckId> id = AckId::Parse(text, subscription.id());
    if (!id && !(exactly_once && utf8_range::IsStructurallyValid(text))) return InvalidAckId(text);
    ids.push_back(id.value_or(AckId()));  // No delivery has the number 0.
  }
  ASSIGN_OR_RETURN(const std::vector<AckId> refused, apply(ids, now));
  RETURN_IF_ERROR(subscription.SaveBacklog());

  AckTexts failed;
  if (!exactly_once || refused.empty()) return failed;
  absl::flat_hash_set<std::pair<uint64_t, Position>> lookup;
  for (const AckId id : refused) lookup.emplace(id.delivery, id.position);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (lookup.contains({ids[i].delivery, ids[i].position})) failed.push_back(texts[i]);
  }
  return failed;
}

// An AcknowledgeRequest or a ModifyAckDeadlineRequest, read in place: it has an id per message.
struct AckRequest {
  absl::Status Parse(std::string_view bytes, uint32_t ids_field) {
    if (bytes.size() > limits::kAckRequestBytes)
      return transport::PayloadTooLarge(limits::kAckRequestBytes);
    wire::Reader reader(bytes);
    for (wire::Field field; reader.Next(field);) {
      if (field.IsBytes(v1::AcknowledgeRequest::kSubscriptionFieldNumber))
        subscription = field.bytes;
      if (field.IsBytes(ids_field)) ids.push_back(field.bytes);
      if (field.number == v1::ModifyAckDeadlineRequest::kAckDeadlineSecondsFieldNumber) {
        seconds = static_cast<int32_t>(field.scalar);
      }
    }
    if (reader.malformed()) return InvalidArgument("The request is not a valid protobuf message.");
    if (ids.empty())
      return InvalidArgument("You have not specified an ack ID in the request: ack_ids is empty.");
    return absl::OkStatus();
  }

  std::string_view subscription;
  AckTexts ids;
  int32_t seconds = 0;
};

absl::StatusOr<std::string> Respond(const absl::StatusOr<AckTexts>& failed) {
  RETURN_IF_ERROR(failed.status());
  if (failed->empty()) return "";
  google::rpc::ErrorInfo info;
  info.set_reason("EXACTLY_ONCE_ACKID_FAILURE");
  info.set_domain("pubsub.googleapis.com");
  for (const std::string_view id : *failed)
    (*info.mutable_metadata())[id] = "PERMANENT_FAILURE_INVALID_ACK_ID";
  return WithDetail(
      InvalidArgument(
          "Some acknowledgement ids in the request were invalid. This could be because ",
          "the acknowledgement ids have expired or the acknowledgement ids were malformed."),
      info);
}

}  // namespace

absl::StatusOr<AckTexts> Acknowledge(Subscription& subscription, const AckTexts& ids) {
  return Apply(subscription, ids,
               [&subscription](const std::vector<AckId>& parsed, absl::Time now) {
                 return subscription.backlog().Acknowledge(parsed, now);
               });
}

absl::StatusOr<AckTexts> ModifyDeadlines(Subscription& subscription, const AckTexts& ids,
                                         std::span<const int32_t> seconds) {
  for (const int32_t value : seconds) {
    RETURN_IF_ERROR(limits::Check("ack_deadline_seconds", value, 0, limits::kMaxAckSeconds));
  }
  return Apply(subscription, ids, [&](const std::vector<AckId>& parsed, absl::Time now) {
    std::vector<AckId> refused;
    std::vector<AckId> nacks;
    for (size_t i = 0; i < parsed.size(); ++i) {
      const int32_t value = seconds[seconds.size() == 1 ? 0 : i];
      if (!subscription.backlog().IsWithClient(parsed[i])) {
        refused.push_back(parsed[i]);
      } else if (value == 0) {
        nacks.push_back(parsed[i]);
      } else {
        subscription.backlog().Extend(parsed[i], now + absl::Seconds(value));
      }
    }
    subscription.backlog().Nack(nacks, now);
    return absl::StatusOr<std::vector<AckId>>(std::move(refused));
  });
}

absl::StatusOr<std::string> AnswerAcknowledge(Broker& broker, std::string_view bytes) {
  AckRequest request;
  RETURN_IF_ERROR(request.Parse(bytes, v1::AcknowledgeRequest::kAckIdsFieldNumber));
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const auto subscription, broker.subscriptions.Find(request.subscription));
  return Respond(Acknowledge(*subscription, request.ids));
}

absl::StatusOr<std::string> AnswerModifyAckDeadline(Broker& broker, std::string_view bytes) {
  AckRequest request;
  RETURN_IF_ERROR(request.Parse(bytes, v1::ModifyAckDeadlineRequest::kAckIdsFieldNumber));
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const auto subscription, broker.subscriptions.Find(request.subscription));
  return Respond(ModifyDeadlines(*subscription, request.ids, {&request.seconds, 1}));
}

}  // namespace sluice::pubsub
