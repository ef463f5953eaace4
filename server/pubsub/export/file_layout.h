#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/pubsub/engine/delivery_batch.h"
#include "server/pubsub/resources/settings.h"
#include "server/pubsub/schema/schema_validator.h"

namespace sluice::pubsub {

// Checks a subscription's cloud_storage_config and fills in its defaults.
absl::Status NormalizeCloudStorage(v1::Subscription& subscription);

// A new name for an object begun at `time`. `config` is normalized.
std::string NewFileName(const v1::CloudStorageConfig& config, absl::Time time);

// How a Cloud Storage subscription turns its messages into the contents of files.
class FileLayout {
 public:
  // Fails with FAILED_PRECONDITION if the topic's `schema` does not fit the settings.
  static absl::StatusOr<FileLayout> Plan(
      const v1::Subscription& settings,
      const absl::StatusOr<std::optional<SchemaValidator>>& schema);

  // Replaces `out` with the message as a file holds it. Gives the revision of the topic's schema
  // that the file must have, or null if it uses none.
  absl::StatusOr<const SchemaRevision*> Encode(const Delivery& delivery, std::string& out) const;
  // Empty for text.
  absl::StatusOr<std::string> AvroSchema(const SchemaRevision* revision) const;

 private:
  void AppendMetadata(const Delivery& delivery, std::string& out) const;

  bool avro_ = false;
  std::optional<SchemaValidator> schema_;
  std::string subscription_name_;  // Empty unless metadata is written.
};

}  // namespace sluice::pubsub
