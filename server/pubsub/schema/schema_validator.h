#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <google/pubsub/v1/schema.pb.h>

#include "server/pubsub/schema/definition.h"

namespace sluice::pubsub {

struct SchemaRevision {
  google::pubsub::v1::Schema resource;
  std::shared_ptr<const Definition> definition;  // Null once the revision is deleted.
};

// Checks messages against the revisions that a topic allowed when this was made. Thread-safe.
class SchemaValidator {
 public:
  // The attributes that a validated message gains.
  static constexpr std::string_view kNameAttribute = "googclient_schemaname";
  static constexpr std::string_view kEncodingAttribute = "googclient_schemaencoding";
  static constexpr std::string_view kRevisionAttribute = "googclient_schemarevisionid";

  // `revisions` is newest first and not empty.
  SchemaValidator(std::vector<std::shared_ptr<const SchemaRevision>> revisions,
                  google::pubsub::v1::Encoding encoding)
      : revisions_(std::move(revisions)), encoding_(encoding) {}

  const std::string& schema_name() const { return revisions_[0]->resource.name(); }
  std::string_view encoding_name() const { return google::pubsub::v1::Encoding_Name(encoding_); }
  google::pubsub::v1::Encoding encoding() const { return encoding_; }
  const SchemaRevision& newest() const { return *revisions_[0]; }

  // The newest revision that `data` fits.
  absl::StatusOr<const SchemaRevision*> Match(std::string_view data) const;
  // The id of the newest revision that `data` fits, valid while this lives. A refusal explains why
  // the newest one does not fit.
  absl::StatusOr<std::string_view> Validate(std::string_view data) const;

  // For BigQuery subscriptions: the newest revision's fields, and `data` as a row of the newest
  // revision that it fits. See Definition.
  absl::StatusOr<std::vector<SchemaField>> Fields() const {
    return revisions_[0]->definition->Fields();
  }
  absl::StatusOr<std::string> ToRow(std::string_view data) const;

 private:
  std::vector<std::shared_ptr<const SchemaRevision>> revisions_;
  google::pubsub::v1::Encoding encoding_;
};

}  // namespace sluice::pubsub
