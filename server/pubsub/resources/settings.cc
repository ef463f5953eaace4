#include "server/pubsub/resources/settings.h"

#include <algorithm>
#include <array>

#include <google/protobuf/util/field_mask_util.h>

#include "server/common/proto_time.h"
#include "server/pubsub/export/file_layout.h"
#include "server/pubsub/limits.h"
#include "server/pubsub/names.h"
#include "server/pubsub/push/push_format.h"

namespace sluice::pubsub {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::util::FieldMaskUtil;

constexpr int kBigtableConfigField = 27;

// Fixed at creation or set by the server, in whichever resource has them.
constexpr std::array<std::string_view, 11> kNotUpdatable = {"name",
                                                            "topic",
                                                            "filter",
                                                            "enable_message_ordering",
                                                            "detached",
                                                            "tags",
                                                            "state",
                                                            "satisfies_pzs",
                                                            "topic_message_retention_duration",
                                                            "analytics_hub_subscription_info",
                                                            "expire_time"};

std::string_view TopLevel(std::string_view path) { return path.substr(0, path.find('.')); }

bool IsSet(const google::protobuf::Message& setting) { return setting.ByteSizeLong() > 0; }

absl::Status CheckRetention(const google::protobuf::Duration& retention) {
  return limits::CheckDuration("message_retention_duration", FromProto(retention),
                               limits::kMinRetention, limits::kMaxRetention);
}

absl::Status NormalizeLifetimes(v1::Subscription& subscription) {
  if (!IsSet(subscription.message_retention_duration())) {
    *subscription.mutable_message_retention_duration() = ToProto(limits::kDefaultRetention);
  }
  RETURN_IF_ERROR(CheckRetention(subscription.message_retention_duration()));

  if (!subscription.has_expiration_policy()) {
    *subscription.mutable_expiration_policy()->mutable_ttl() = ToProto(limits::kDefaultTtl);
  }
  if (!subscription.expiration_policy().has_ttl()) return absl::OkStatus();
  const absl::Duration ttl = FromProto(subscription.expiration_policy().ttl());
  constexpr absl::Duration kLongestDuration =
      absl::Seconds(315'576'000'000);  // Protobuf's own limit.
  RETURN_IF_ERROR(
      limits::CheckDuration("expiration_policy.ttl", ttl, limits::kMinTtl, kLongestDuration));
  if (ttl < FromProto(subscription.message_retention_duration())) {
    return InvalidArgument("The subscription's message_retention_duration (",
                           subscription.message_retention_duration().seconds(),
                           "s) cannot be greater than its expiration_policy.ttl (",
                           absl::ToInt64Seconds(ttl), "s).");
  }
  return absl::OkStatus();
}

absl::Status NormalizeRetries(v1::RetryPolicy& policy) {
  if (!policy.has_minimum_backoff())
    *policy.mutable_minimum_backoff() = ToProto(limits::kDefaultMinBackoff);
  if (!policy.has_maximum_backoff())
    *policy.mutable_maximum_backoff() = ToProto(limits::kMaxBackoff);
  const absl::Duration least = FromProto(policy.minimum_backoff());
  const absl::Duration most = FromProto(policy.maximum_backoff());
  RETURN_IF_ERROR(
      limits::CheckDuration("retry_policy.minimum_backoff", least, {}, limits::kMaxBackoff));
  RETURN_IF_ERROR(
      limits::CheckDuration("retry_policy.maximum_backoff", most, {}, limits::kMaxBackoff));
  if (least <= most) return absl::OkStatus();
  return InvalidArgument("The retry_policy's minimum_backoff (", absl::FormatDuration(least),
                         ") cannot be greater than its maximum_backoff (",
                         absl::FormatDuration(most), ").");
}

absl::Status NormalizeDeadLetters(v1::DeadLetterPolicy& policy) {
  if (policy.max_delivery_attempts() == 0)
    policy.set_max_delivery_attempts(limits::kMinDeliveryAttempts);
  RETURN_IF_ERROR(limits::Check("max_delivery_attempts", policy.max_delivery_attempts(),
                                limits::kMinDeliveryAttempts, limits::kMaxDeliveryAttempts));
  if (policy.dead_letter_topic().empty()) {
    return InvalidArgument("A dead_letter_policy needs a dead_letter_topic.");
  }
  return CheckName("topics", policy.dead_letter_topic());
}

absl::Status NormalizeDeliveryType(v1::Subscription& subscription) {
  subscription.mutable_bigquery_config()->clear_state();
  if (!IsSet(subscription.bigquery_config())) subscription.clear_bigquery_config();
  // Production shows an empty push_config on a pull subscription.
  const bool pushes = !subscription.mutable_push_config()->push_endpoint().empty();
  const int types = int{pushes} + int{subscription.has_bigquery_config()} +
                    int{subscription.has_cloud_storage_config()};
  if (types > 1) {
    return InvalidArgument(
        "At most one of push_config, bigquery_config and cloud_storage_config may be set.");
  }
  if (types > 0 && subscription.enable_exactly_once_delivery()) {
    return InvalidArgument(
        "enable_exactly_once_delivery is only for pull subscriptions, not push or export.");
  }
  if (subscription.bigquery_config().use_topic_schema() &&
      subscription.bigquery_config().use_table_schema()) {
    return InvalidArgument("use_topic_schema and use_table_schema cannot both be set.");
  }
  return NormalizePushConfig(*subscription.mutable_push_config());
}

}  // namespace

absl::Status Normalize(v1::Topic& topic, const Rules& rules) {
  topic.clear_state();
  topic.clear_satisfies_pzs();
  if (IsSet(topic.ingestion_data_source_settings())) {
    std::vector<const FieldDescriptor*> sources;
    v1::IngestionDataSourceSettings::GetReflection()->ListFields(
        topic.ingestion_data_source_settings(), &sources);
    RETURN_IF_ERROR(RefuseUnknownFields(topic.ingestion_data_source_settings()));
    return NotSupported(absl::StrCat("ingestion_data_source_settings.", sources.at(0)->name()));
  }
  topic.clear_ingestion_data_source_settings();
  if (!IsSet(topic.schema_settings())) topic.clear_schema_settings();
  if (!IsSet(topic.message_retention_duration())) topic.clear_message_retention_duration();
  if (topic.has_message_retention_duration()) {
    RETURN_IF_ERROR(CheckRetention(topic.message_retention_duration()));
  }
  return rules.CheckLabels(topic.labels());
}

absl::Status Normalize(v1::Subscription& subscription, const Rules& rules) {
  subscription.clear_state();
  subscription.clear_topic_message_retention_duration();
  subscription.clear_analytics_hub_subscription_info();
  // First, because it has a default of its own for the ack deadline.
  RETURN_IF_ERROR(NormalizeCloudStorage(subscription));
  if (subscription.ack_deadline_seconds() == 0) {
    subscription.set_ack_deadline_seconds(subscription.enable_exactly_once_delivery()
                                              ? limits::kExactlyOnceAckSeconds
                                              : limits::kMinAckSeconds);
  }
  RETURN_IF_ERROR(rules.CheckAckDeadline(subscription.ack_deadline_seconds()));
  RETURN_IF_ERROR(rules.CheckLabels(subscription.labels()));
  RETURN_IF_ERROR(NormalizeLifetimes(subscription));
  if (subscription.has_retry_policy())
    RETURN_IF_ERROR(NormalizeRetries(*subscription.mutable_retry_policy()));
  if (IsSet(subscription.dead_letter_policy())) {
    RETURN_IF_ERROR(NormalizeDeadLetters(*subscription.mutable_dead_letter_policy()));
  } else {
    subscription.clear_dead_letter_policy();
  }
  return NormalizeDeliveryType(subscription);
}

absl::Status RefuseUnknownFields(const google::protobuf::Message& settings) {
  const google::protobuf::Reflection& reflection = *settings.GetReflection();
  const google::protobuf::UnknownFieldSet& unknown = reflection.GetUnknownFields(settings);
  if (!unknown.empty()) {
    const int number = unknown.field(0).number();
    const bool bigtable = settings.GetDescriptor() == v1::Subscription::descriptor() &&
                          number == kBigtableConfigField;
    return NotSupported(absl::StrCat(bigtable ? "bigtable_config, " : "", "field ", number, " of ",
                                     settings.GetTypeName()));
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(settings, &fields);
  for (const FieldDescriptor* field : fields) {
    // The only list of messages holds transforms, which name their own unknown kinds.
    if (field->message_type() == nullptr || field->is_repeated()) continue;
    RETURN_IF_ERROR(RefuseUnknownFields(reflection.GetMessage(settings, field)));
  }
  return absl::OkStatus();
}

absl::Status ApplyUpdateMask(const google::protobuf::FieldMask& mask,
                             const google::protobuf::Message& changes,
                             google::protobuf::Message& resource) {
  const std::string_view kind = resource.GetDescriptor()->name();
  if (mask.paths().empty()) {
    return InvalidArgument("The update_mask in the Update", kind,
                           "Request must be set, and must contain a non-empty paths list.");
  }
  RETURN_IF_ERROR(RefuseUnknownFields(changes));
  for (const std::string& path : mask.paths()) {
    const bool known = FieldMaskUtil::GetFieldDescriptors(resource.GetDescriptor(), path, nullptr);
    if (!known || std::ranges::count(kNotUpdatable, TopLevel(path)) > 0) {
      return InvalidArgument("Invalid update_mask provided in the Update", kind, "Request: '",
                             Shorten(path), known ? "' is not a mutable" : "' is not a known",
                             " field of ", kind, ".");
    }
  }
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(changes, mask, options, &resource);
  return absl::OkStatus();
}

bool Touches(const google::protobuf::FieldMask& mask, std::string_view field) {
  return std::ranges::any_of(mask.paths(),
                             [field](const std::string& path) { return TopLevel(path) == field; });
}

}  // namespace sluice::pubsub
