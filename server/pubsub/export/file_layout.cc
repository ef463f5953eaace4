#include "server/pubsub/export/file_layout.h"

#include <algorithm>
#include <array>
#include <map>

#include <absl/container/flat_hash_set.h>
#include <absl/random/random.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "server/common/avro/encoder.h"
#include "server/common/avro/schema.h"
#include "server/common/fault.h"
#include "server/common/proto_time.h"
#include "server/pubsub/engine/message.h"
#include "server/pubsub/limits.h"

namespace sluice::pubsub {
namespace {

using Json = nlohmann::ordered_json;

constexpr absl::Duration kShortestFile = absl::Minutes(1);
constexpr absl::Duration kDefaultFileDuration = absl::Minutes(5);
constexpr absl::Duration kLongestFile = absl::Minutes(10);
constexpr int64_t kLeastMaxBytes = 1000;
constexpr int64_t kMostMaxBytes = int64_t{10} << 30;
constexpr int64_t kLeastMaxMessages = 1000;
constexpr int kRandomCharacters = 12;

constexpr std::string_view kSeparators = "-_:/";

struct Matcher {
  std::string_view text;
  std::string_view pattern;  // For absl::FormatTime.
  size_t part;               // Two matchers of one part exclude each other.
};
constexpr size_t kRequiredParts = 6;
constexpr auto kMatchers = std::to_array<Matcher>({{"YYYY", "%E4Y", 0},
                                                   {"YY", "%y", 0},
                                                   {"MM", "%m", 1},
                                                   {"DD", "%d", 2},
                                                   {"hh", "%H", 3},
                                                   {"mm", "%M", 4},
                                                   {"ss", "%S", 5},
                                                   {"T", "T", 6},
                                                   {"Z", "Z", 7},
                                                   {"+00:00", "+00:00", 7}});

// A filename_datetime_format as absl::FormatTime takes it, with the separator that follows it.
absl::StatusOr<std::string> TimePattern(std::string_view format) {
  absl::Status invalid = InvalidArgument(
      "Invalid cloud_storage_config.filename_datetime_format ", Quote(format),
      ": it must have each of YYYY (or YY), MM, DD, hh, mm and ss once, and may have T once, Z or "
      "+00:00 once, and any of ",
      kSeparators);
  if (format.empty()) format = "YYYY-MM-DDThh:mm:ss+00:00";
  const bool has_separator = absl::StrContains(kSeparators, format.back());
  std::string pattern;
  std::array<bool, kRequiredParts + 2> seen{};
  while (!format.empty()) {
    if (absl::StrContains(kSeparators, format.front())) {
      pattern += format.front();
      format.remove_prefix(1);
      continue;
    }
    const auto* const matcher = std::ranges::find_if(
        kMatchers, [format](const Matcher& one) { return format.starts_with(one.text); });
    if (matcher == kMatchers.end() || std::exchange(seen.at(matcher->part), true)) return invalid;
    pattern += matcher->pattern;
    format.remove_prefix(matcher->text.size());
  }
  if (!std::all_of(seen.begin(), seen.begin() + kRequiredParts, std::identity())) return invalid;
  return has_separator ? pattern : pattern + "_";
}

absl::Status NormalizeDuration(v1::Subscription& subscription) {
  v1::CloudStorageConfig& config = *subscription.mutable_cloud_storage_config();
  const bool given = config.max_duration().ByteSizeLong() > 0;
  if (!given) *config.mutable_max_duration() = ToProto(kDefaultFileDuration);
  const absl::Duration duration = FromProto(config.max_duration());
  RETURN_IF_ERROR(limits::CheckDuration("cloud_storage_config.max_duration", duration,
                                        kShortestFile, kLongestFile));
  // Where neither was chosen, the deadline may still be the default of a pull subscription.
  const int deadline = subscription.ack_deadline_seconds();
  if (deadline == 0 || (!given && deadline == limits::kMinAckSeconds)) {
    subscription.set_ack_deadline_seconds(
        static_cast<int>(absl::ToInt64Seconds(absl::Ceil(duration, absl::Seconds(1)))));
  } else if (duration > absl::Seconds(deadline)) {
    return InvalidArgument("The cloud_storage_config.max_duration (",
                           absl::ToDoubleSeconds(duration),
                           "s) cannot be greater than ack_deadline_seconds (", deadline, ").");
  }
  return absl::OkStatus();
}

Json MetadataFields() {
  return Json::parse(R"([
    {"name": "subscription_name", "type": "string"},
    {"name": "message_id", "type": "string"},
    {"name": "publish_time", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "attributes", "type": {"type": "map", "values": "string"}}])");
}

absl::Status Misfit(std::string_view reason) {
  return absl::FailedPreconditionError(absl::StrCat("use_topic_schema: ", reason));
}

bool ContainsItself(const avro::Node& root) {
  absl::flat_hash_set<const avro::Node*> seen;
  for (std::vector<const avro::Node*> pending = {&root}; !pending.empty();) {
    const avro::Node* const node = pending.back();
    pending.pop_back();
    if (node == &root && !seen.empty()) return true;
    if (node == nullptr || !seen.insert(node).second) continue;
    pending.push_back(node->element);
    for (const avro::Member& member : node->members) pending.push_back(member.type);
  }
  return false;
}

absl::StatusOr<std::string> WithMetadata(const std::string& definition) {
  ASSIGN_OR_RETURN(const avro::Schema parsed, avro::Schema::Parse(definition));
  Json schema = Json::parse(definition, nullptr, false, true);
  if (parsed.root().type != avro::Type::kRecord || !schema.contains("fields") ||
      ContainsItself(parsed.root())) {
    return Misfit("with write_metadata, the schema must be a record that is not recursive.");
  }
  for (const Json& field : MetadataFields()) {
    const std::string name = field["name"];
    if (parsed.root().Find(name))
      return Misfit(absl::StrCat("the schema's field '", name, "' clashes with write_metadata."));
    schema["fields"].push_back(field);
  }
  return schema.dump();
}

}  // namespace

absl::Status NormalizeCloudStorage(v1::Subscription& subscription) {
  v1::CloudStorageConfig& config = *subscription.mutable_cloud_storage_config();
  config.clear_state();
  if (config.ByteSizeLong() == 0) {
    subscription.clear_cloud_storage_config();
    return absl::OkStatus();
  }
  if (config.bucket().empty() || absl::StrContains(config.bucket(), '/')) {
    return InvalidArgument("Invalid cloud_storage_config.bucket ", Quote(config.bucket()),
                           ": it must be a bucket's name alone, without gs:// or a path.");
  }
  if (config.filename_suffix().ends_with('/'))
    return InvalidArgument("The cloud_storage_config.filename_suffix must not end in \"/\".");
  RETURN_IF_ERROR(TimePattern(config.filename_datetime_format()).status());
  if (config.max_bytes() != 0) {
    RETURN_IF_ERROR(limits::Check("cloud_storage_config.max_bytes", config.max_bytes(),
                                  kLeastMaxBytes, kMostMaxBytes));
  }
  if (config.max_messages() != 0) {
    RETURN_IF_ERROR(limits::Check("cloud_storage_config.max_messages", config.max_messages(),
                                  kLeastMaxMessages, INT64_MAX));
  }
  return NormalizeDuration(subscription);
}

std::string NewFileName(const v1::CloudStorageConfig& config, absl::Time time) {
  constexpr std::string_view kAlphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string name =
      config.filename_prefix() +
      absl::FormatTime(*TimePattern(config.filename_datetime_format()), time, absl::UTCTimeZone());
  absl::BitGen random;
  for (int i = 0; i < kRandomCharacters; ++i)
    name += kAlphabet[absl::Uniform<size_t>(random, 0, kAlphabet.size())];
  return name + config.filename_suffix();
}

absl::StatusOr<FileLayout> FileLayout::Plan(
    const v1::Subscription& settings,
    const absl::StatusOr<std::optional<SchemaValidator>>& schema) {
  const v1::CloudStorageConfig& config = settings.cloud_storage_config();
  FileLayout layout;
  layout.avro_ = config.has_avro_config();
  if (config.avro_config().write_metadata()) layout.subscription_name_ = settings.name();
  if (!config.avro_config().use_topic_schema()) return layout;
  if (!schema.ok()) return Misfit(schema.status().message());
  layout.schema_ = *schema;
  if (layout.schema_) RETURN_IF_ERROR(layout.AvroSchema(&layout.schema_->newest()).status());
  return layout;
}

absl::StatusOr<std::string> FileLayout::AvroSchema(const SchemaRevision* revision) const {
  if (!avro_) return "";
  const bool metadata = !subscription_name_.empty();
  if (revision != nullptr) {
    if (revision->resource.type() != v1::Schema::AVRO)
      return Misfit("the topic's schema must be an Avro schema.");
    const std::string& definition = revision->resource.definition();
    return metadata ? WithMetadata(definition) : definition;
  }
  Json fields = metadata ? MetadataFields() : Json::array();
  fields.push_back({{"name", "data"}, {"type", "bytes"}});
  return Json{{"type", "record"},
              {"namespace", "com.google.pubsub"},
              {"name", metadata ? "PubsubMessageWithMetadata" : "PubsubMessage"},
              {"fields", fields}}
      .dump();
}

absl::StatusOr<const SchemaRevision*> FileLayout::Encode(const Delivery& delivery,
                                                         std::string& out) const {
  const std::string_view data = Message::Of(delivery.message).data;
  if (schema_) {
    ASSIGN_OR_RETURN(const SchemaRevision* revision, schema_->Match(data));
    ASSIGN_OR_RETURN(out, revision->definition->ToAvro(schema_->encoding(), data));
    AppendMetadata(delivery, out);
    return revision;
  }
  out.clear();
  AppendMetadata(delivery, out);
  if (avro_) avro::AppendLong(out, std::ssize(data));
  out += data;
  return nullptr;
}

void FileLayout::AppendMetadata(const Delivery& delivery, std::string& out) const {
  if (subscription_name_.empty()) return;
  avro::AppendBytes(out, subscription_name_);
  avro::AppendBytes(out, absl::StrCat(delivery.message_id()));
  avro::AppendLong(out, absl::ToUnixMicros(delivery.record->publish_time()));
  const Message message = Message::Of(delivery.message);
  std::map<std::string_view, std::string_view> attributes;
  for (const auto& [key, value] : message.attributes) attributes[key] = value;
  if (!message.ordering_key.empty()) attributes["ordering_key"] = message.ordering_key;
  if (!attributes.empty()) avro::AppendLong(out, std::ssize(attributes));
  for (const auto& [key, value] : attributes) {
    avro::AppendBytes(out, key);
    avro::AppendBytes(out, value);
  }
  avro::AppendLong(out, 0);
}

}  // namespace sluice::pubsub
