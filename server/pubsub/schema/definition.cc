#include "server/pubsub/schema/definition.h"

#include <absl/strings/strip.h>

#include "server/common/avro/datum.h"
#include "server/common/avro/resolution.h"
#include "server/common/avro/transcoder.h"
#include "server/pubsub/limits.h"
#include "server/pubsub/schema/proto_schema.h"
#include "server/pubsub/schema/rows.h"

namespace sluice::pubsub {
namespace {

using google::pubsub::v1::JSON;
using google::pubsub::v1::Schema;

constexpr size_t kMaxDefinitionBytes = 300 * 1024;

class AvroDefinition : public Definition {
 public:
  explicit AvroDefinition(avro::Schema schema) : schema_(std::move(schema)) {}

  absl::Status Check(Encoding encoding, std::string_view data) const override {
    return Decode(encoding, data, nullptr);
  }

  absl::Status CheckCompatible(const Definition& older) const override {
    const avro::Node& other = static_cast<const AvroDefinition&>(older).schema_.root();
    RETURN_IF_ERROR(avro::CheckReadable(schema_.root(), other));
    return avro::CheckReadable(other, schema_.root());
  }

  absl::StatusOr<std::vector<SchemaField>> Fields() const override {
    return FieldsOf(schema_.root());
  }

  absl::StatusOr<std::string> ToRow(Encoding encoding, std::string_view data) const override {
    return AvroRow([&](avro::Visitor& visitor) { return Decode(encoding, data, &visitor); });
  }

  absl::StatusOr<std::string> ToAvro(Encoding encoding, std::string_view data) const override {
    return encoding == JSON ? avro::JsonToBinary(schema_.root(), data) : std::string(data);
  }

 private:
  absl::Status Decode(Encoding encoding, std::string_view data, avro::Visitor* visitor) const {
    return (encoding == JSON ? avro::DecodeJson : avro::DecodeBinary)(schema_.root(), data,
                                                                      visitor);
  }

  const avro::Schema schema_;
};

class ProtoDefinition : public Definition {
 public:
  explicit ProtoDefinition(std::unique_ptr<ProtoSchema> schema) : schema_(std::move(schema)) {}

  absl::Status Check(Encoding encoding, std::string_view data) const override {
    if (encoding != JSON) return schema_->CheckBinary(data);
    alignas(8) char first_block[2048];
    google::protobuf::Arena arena(first_block, sizeof(first_block));
    return schema_->ParseJson(data, *schema_->prototype().New(&arena));
  }

  absl::Status CheckCompatible(const Definition& older) const override {
    return schema_->CheckCompatible(*static_cast<const ProtoDefinition&>(older).schema_);
  }

  absl::StatusOr<std::vector<SchemaField>> Fields() const override {
    return FieldsOf(schema_->descriptor());
  }

  absl::StatusOr<std::string> ToAvro(Encoding /*encoding*/,
                                     std::string_view /*data*/) const override {
    return InvalidArgument("The schema is not an Avro schema.");
  }

  absl::StatusOr<std::string> ToRow(Encoding encoding, std::string_view data) const override {
    const std::unique_ptr<google::protobuf::Message> message(schema_->prototype().New());
    RETURN_IF_ERROR(encoding == JSON ? schema_->ParseJson(data, *message)
                                     : schema_->CheckBinary(data));
    if (encoding != JSON && !message->ParseFromString(data))
      return InvalidArgument("the data is not protobuf");
    return ProtoRow(*message);
  }

 private:
  const std::unique_ptr<ProtoSchema> schema_;
};

template <typename Kind, typename Parsed>
absl::StatusOr<std::shared_ptr<const Definition>> Wrap(std::string_view language,
                                                       absl::StatusOr<Parsed> parsed) {
  if (parsed.ok()) return std::make_shared<Kind>(*std::move(parsed));
  return InvalidArgument("Invalid ", language,
                         " schema definition: ", absl::StripSuffix(parsed.status().message(), "."),
                         ".");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Definition>> Definition::Parse(const Schema& schema) {
  const std::string& text = schema.definition();
  RETURN_IF_ERROR(limits::Check("definition", text.size(), 0, kMaxDefinitionBytes));
  if (schema.type() == Schema::AVRO) return Wrap<AvroDefinition>("Avro", avro::Schema::Parse(text));
  if (schema.type() == Schema::PROTOCOL_BUFFER)
    return Wrap<ProtoDefinition>("Protocol Buffer", ProtoSchema::Parse(text));
  return InvalidArgument("The schema's type must be AVRO or PROTOCOL_BUFFER.");
}

}  // namespace sluice::pubsub
