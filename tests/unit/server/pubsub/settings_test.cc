#include <fstream>
#include <map>
#include <sstream>

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include "tests/unit/server/pubsub/harness.h"

// Proves that no field of a Topic or a Subscription is accepted and ignored. A field that a newer
// proto adds fails here until it is given a fate.
namespace sluice::pubsub {
namespace {

using google::protobuf::FieldDescriptor;
using ::testing::HasSubstr;

enum Fate {
  kHonoured,    // Its effect has tests of its own; here it must be kept, or be what a refusal is
                // about.
  kEchoed,      // It has no local meaning, and the manual says so.
  kRefused,     // By name.
  kOutputOnly,  // Production too ignores it in a request.
};
struct Case {
  Fate fate;
  std::string value;  // In text format.
};
using Cases = std::map<std::string, Case, std::less<>>;

const char* const kTransform =
    R"({javascript_udf {function_name: "f" code: "function f(m) { return m }"}})";

const Cases kTopicCases = {
    {"name", {kHonoured, R"("projects/p/topics/named")"}},
    {"labels", {kHonoured, R"({key: "a" value: "b"})"}},
    {"message_storage_policy",
     {kEchoed, R"({allowed_persistence_regions: "us-east1" enforce_in_transit: true})"}},
    {"kms_key_name", {kEchoed, R"("projects/p/locations/l/keyRings/r/cryptoKeys/k")"}},
    {"schema_settings", {kHonoured, R"({schema: "projects/p/schemas/known" encoding: JSON})"}},
    {"satisfies_pzs", {kOutputOnly, "true"}},
    {"message_retention_duration", {kHonoured, "{seconds: 700}"}},
    {"state", {kOutputOnly, "INGESTION_RESOURCE_ERROR"}},
    {"ingestion_data_source_settings", {kRefused, R"({cloud_storage {bucket: "b"}})"}},
    {"message_transforms", {kHonoured, kTransform}},
    {"tags", {kEchoed, R"({key: "1/a" value: "b"})"}},
};

const Cases kSubscriptionCases = {
    {"name", {kHonoured, R"("projects/p/subscriptions/named")"}},
    {"topic", {kHonoured, R"("projects/p/topics/known")"}},
    {"push_config",
     {kHonoured,
      R"({push_endpoint: "http://localhost/" attributes {key: "x-goog-version" value: "v1"}})"}},
    {"bigquery_config", {kHonoured, R"({table: "p.d.bigquery_config"})"}},
    {"cloud_storage_config", {kHonoured, R"({bucket: "cloud_storage_config"})"}},
    {"ack_deadline_seconds", {kHonoured, "20"}},
    {"retain_acked_messages", {kHonoured, "true"}},
    {"message_retention_duration", {kHonoured, "{seconds: 700}"}},
    {"labels", {kHonoured, R"({key: "a" value: "b"})"}},
    {"enable_message_ordering", {kHonoured, "true"}},
    {"expiration_policy", {kHonoured, "{ttl {seconds: 1000000}}"}},
    {"filter", {kHonoured, R"("attributes:a")"}},
    {"dead_letter_policy",
     {kHonoured, R"({dead_letter_topic: "projects/p/topics/known" max_delivery_attempts: 7})"}},
    {"retry_policy", {kHonoured, "{minimum_backoff {seconds: 1} maximum_backoff {seconds: 2}}"}},
    {"detached", {kRefused, "true"}},
    {"enable_exactly_once_delivery", {kHonoured, "true"}},
    {"topic_message_retention_duration", {kOutputOnly, "{seconds: 700}"}},
    {"state", {kOutputOnly, "RESOURCE_ERROR"}},
    {"analytics_hub_subscription_info", {kOutputOnly, R"({listing: "l"})"}},
    {"message_transforms", {kHonoured, kTransform}},
    {"tags", {kEchoed, R"({key: "1/a" value: "b"})"}},
};

class SettingsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    server_.CreateTopic("projects/p/topics/known");
    v1::CreateSchemaRequest schema;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
        R"(parent: "projects/p" schema_id: "known" schema {type: AVRO definition: '{"type":"record","name":"R","fields":[]}'})",
        &schema));
    ASSERT_TRUE(server_.Call<v1::Schema>("SchemaService.CreateSchema", schema).ok());
    manual_ << std::ifstream(SLUICE_SOURCE_DIR "/docs/pubsub.md").rdbuf();
  }

  template <typename Resource>
  void CheckEveryField(std::string_view method, const Resource& base, const Cases& cases) {
    for (int i = 0; i < Resource::descriptor()->field_count(); ++i) {
      const FieldDescriptor* field = Resource::descriptor()->field(i);
      const std::string name(field->name());
      SCOPED_TRACE(name);
      ASSERT_TRUE(cases.contains(name));
      const auto& [fate, value] = cases.at(name);
      Resource request = base;
      request.set_name(base.name() + name);
      ASSERT_TRUE(
          google::protobuf::TextFormat::MergeFromString(absl::StrCat(name, ": ", value), &request));

      const absl::StatusOr<Resource> created = server_.Call<Resource>(method, request);
      // There are no tables or buckets here, so looking for one shows that the setting is acted on.
      if (fate == kRefused || absl::IsNotFound(created.status())) {
        EXPECT_THAT(created.status().message(), HasSubstr(name));
        continue;
      }
      ASSERT_TRUE(created.ok()) << created.status();
      const bool kept = google::protobuf::util::MessageDifferencer().CompareWithFields(
          request, *created, {field}, {field});
      EXPECT_EQ(kept, fate != kOutputOnly);
      if (fate == kEchoed) {
        const std::string text = manual_.str();
        EXPECT_THAT(text.substr(text.find("## Stored and echoed")), HasSubstr("`" + name + "`"));
      }
    }
  }

  Harness server_;
  std::stringstream manual_;
};

TEST_F(SettingsTest, EveryTopicFieldHasAFate) {
  v1::Topic topic;
  topic.set_name("projects/p/topics/with-");
  CheckEveryField("Publisher.CreateTopic", topic, kTopicCases);
}

TEST_F(SettingsTest, EverySubscriptionFieldHasAFate) {
  v1::Subscription subscription;
  subscription.set_name("projects/p/subscriptions/with-");
  subscription.set_topic("projects/p/topics/known");
  CheckEveryField("Subscriber.CreateSubscription", subscription, kSubscriptionCases);
}

TEST_F(SettingsTest, AFieldNewerThanTheProtosIsRefused) {
  v1::Subscription subscription;
  subscription.set_topic("projects/p/topics/known");
  v1::Subscription::GetReflection()
      ->MutableUnknownFields(&subscription)
      ->AddLengthDelimited(27, "x");
  EXPECT_THAT(server_.Call("Subscriber.CreateSubscription", subscription).status().message(),
              HasSubstr("bigtable_config"));

  v1::Topic topic;
  topic.set_name("projects/p/topics/new");
  v1::IngestionDataSourceSettings::GetReflection()
      ->MutableUnknownFields(topic.mutable_ingestion_data_source_settings())
      ->AddLengthDelimited(99, "");
  EXPECT_THAT(server_.Call("Publisher.CreateTopic", topic).status().message(),
              HasSubstr("field 99 of google.pubsub.v1.IngestionDataSourceSettings"));
}

TEST_F(SettingsTest, EveryMethodHasAHandler) {
  for (const auto& [name, method] : server_.table().methods()) {
    if (!method.unary) continue;
    const auto call = testing::FakeUnaryCall::Send(server_.table(), name, "");
    server_.Advance(absl::ZeroDuration());
    EXPECT_EQ(call->reply.value().status().code(), absl::StatusCode::kInvalidArgument) << name;
  }
}

}  // namespace
}  // namespace sluice::pubsub
