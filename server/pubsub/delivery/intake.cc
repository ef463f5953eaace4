#include "server/pubsub/delivery/intake.h"

#include "server/pubsub/delivery/transforms.h"

namespace sluice::pubsub {

absl::StatusOr<Intake> Intake::Of(Broker& broker, Topic& topic) {
  Intake intake;
  intake.broker_ = &broker;
  intake.transforms_ = topic.transforms();
  if (intake.transforms_ != nullptr) intake.topic_ = topic.shared_from_this();
  ASSIGN_OR_RETURN(intake.schema_, topic.Validator());
  return intake;
}

absl::StatusOr<std::optional<std::string>> Intake::Process(std::string_view message) const {
  std::optional<std::string> transformed;
  if (transforms_ != nullptr) {
    auto result = Transform(*transforms_, broker_->rules, message, {});
    if (!result.ok()) {
      const Broker::Lock lock(*broker_);
      topic_->OnTransformFailed(result.status());
    }
    ASSIGN_OR_RETURN(transformed, std::move(result));
    if (!transformed || !schema_) return transformed;
    message = *transformed;
  }
  if (!schema_) return std::string(message);

  Message parsed = Message::Of(message);
  ASSIGN_OR_RETURN(const std::string_view revision, schema_->Validate(parsed.data));
  parsed.Set(SchemaValidator::kNameAttribute, schema_->schema_name());
  parsed.Set(SchemaValidator::kEncodingAttribute, schema_->encoding_name());
  parsed.Set(SchemaValidator::kRevisionAttribute, revision);
  return parsed.Serialize();
}

}  // namespace sluice::pubsub
