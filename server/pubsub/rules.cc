#include "server/pubsub/rules.h"

#include <absl/strings/match.h>
#include <google/protobuf/map.h>
#include <re2/re2.h>
#include <utf8_validity.h>

#include "server/common/fault.h"
#include "server/common/log.h"
#include "server/pubsub/limits.h"

namespace sluice::pubsub {
namespace {

absl::Status CheckLabelsStrictly(const google::protobuf::Map<std::string, std::string>& labels) {
  // Letters of scripts that have no case count as lower-case.
  static const LazyRE2 kKey = {R"([\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*)"};
  static const LazyRE2 kValue = {R"([\p{Ll}\p{Lo}\p{N}_-]*)"};
  // Repeating those large classes 63 times would make the patterns slow to compile.
  static const LazyRE2 kShort = {".{0,63}"};
  RETURN_IF_ERROR(limits::Check<int64_t>("labels", labels.size(), 0, limits::kLabels));
  for (const auto& [key, value] : labels) {
    if (!RE2::FullMatch(key, *kShort) || !RE2::FullMatch(key, *kKey)) {
      return InvalidArgument("Invalid label key ", Quote(key),
                             ": a key is 1 to 63 lower-case letters,",
                             " digits, underscores or dashes, and starts with a letter.");
    }
    if (!RE2::FullMatch(value, *kShort) || !RE2::FullMatch(value, *kValue)) {
      return InvalidArgument("Invalid value ", Quote(value), " of label ", Quote(key),
                             ": a value is",
                             " up to 63 lower-case letters, digits, underscores or dashes.");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAttributesStrictly(const Message& message) {
  using limits::Check;
  RETURN_IF_ERROR(
      Check<int64_t>("attribute_count", message.attributes.size(), 0, limits::kAttributes));
  for (const auto& [key, value] : message.attributes) {
    RETURN_IF_ERROR(
        Check<int64_t>("attribute_key_size", key.size(), 1, limits::kAttributeKeyBytes));
    RETURN_IF_ERROR(
        Check<int64_t>("attribute_value_size", value.size(), 0, limits::kAttributeValueBytes));
    // Client libraries send trace context under googclient_.
    if (absl::StartsWithIgnoreCase(key, "goog") && !key.starts_with("googclient_")) {
      return InvalidArgument("The attribute key ", Quote(key),
                             " is invalid: the prefix 'goog' is reserved.");
    }
  }
  return Check<int64_t>("ordering_key_size", message.ordering_key.size(), 0,
                        limits::kOrderingKeyBytes);
}

bool IsText(std::string_view text) { return text.empty() || utf8_range::IsStructurallyValid(text); }

}  // namespace

absl::Status Rules::UnlessLenient(absl::Status verdict) const {
  if (verdict.ok() || lenient_) return absl::OkStatus();
  // What it quotes may be part of a message.
  static const LazyRE2 kQuoted = {R"re("(?:[^"\\]|\\.)*")re"};
  std::string reason(verdict.message());
  RE2::GlobalReplace(&reason, *kQuoted, "\"...\"");
  log::Warning("Refused as production does (--lenient accepts it): " + reason);
  return verdict;
}

absl::Status Rules::CheckLabels(
    const google::protobuf::Map<std::string, std::string>& labels) const {
  return UnlessLenient(CheckLabelsStrictly(labels));
}

absl::Status Rules::CheckAckDeadline(int seconds) const {
  if (seconds >= limits::kMinAckSeconds && seconds <= limits::kMaxAckSeconds)
    return absl::OkStatus();
  absl::Status refusal = InvalidArgument(
      "Invalid ack deadline given (ack_deadline=", seconds, "). The ack deadline must be between ",
      limits::kMinAckSeconds, " and ", limits::kMaxAckSeconds, " seconds.");
  return seconds > 0 && seconds < limits::kMinAckSeconds ? UnlessLenient(std::move(refusal))
                                                         : refusal;
}

absl::Status Rules::CheckMessage(const Message& message) const {
  if (message.data.empty() && message.attributes.empty()) {
    return InvalidArgument(
        "One or more messages in the publish request is empty. Each message must ",
        "contain either non-empty data, or at least one attribute.");
  }
  bool text = IsText(message.ordering_key);
  for (const auto& [key, value] : message.attributes) text = text && IsText(key) && IsText(value);
  if (!text) return InvalidArgument("A message's attributes and ordering key must be valid UTF-8.");
  return UnlessLenient(CheckAttributesStrictly(message));
}

absl::Status Rules::CheckSameOrderingKey(std::string_view first, std::string_view other) const {
  if (first == other) return absl::OkStatus();
  return UnlessLenient(absl::FailedPreconditionError(absl::StrCat(
      "In a single publish request, all messages must have no ordering key or they must all have "
      "the ",
      "same ordering key, but this one has ", Quote(first), " and ", Quote(other), ".")));
}

}  // namespace sluice::pubsub
