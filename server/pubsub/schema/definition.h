#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <google/pubsub/v1/schema.pb.h>

namespace sluice::pubsub {

// A field of a topic's schema, as a BigQuery subscription sees it.
struct SchemaField {
  enum class Mode { kRequired, kOptional, kRepeated };

  std::string name;
  Mode mode = Mode::kRequired;
  // The column types that can take it, by their legacy names (INTEGER, FLOAT, BOOLEAN, RECORD).
  std::vector<std::string_view> column_types;
  std::vector<SchemaField> fields;  // Of a RECORD. A map is a repeated one of `key` and `value`.
};

// The parsed text of one schema revision, Avro or protobuf. Immutable and thread-safe.
class Definition {
 public:
  using Encoding = google::pubsub::v1::Encoding;

  static absl::StatusOr<std::shared_ptr<const Definition>> Parse(
      const google::pubsub::v1::Schema& schema);

  virtual ~Definition() = default;

  // These give the bare reason of a failure. `older` has the same type.
  virtual absl::Status Check(Encoding encoding, std::string_view data) const = 0;
  virtual absl::Status CheckCompatible(const Definition& older) const = 0;

  // Fails for what no table can hold: recursion, a oneof, or a union of two types other than null.
  virtual absl::StatusOr<std::vector<SchemaField>> Fields() const = 0;
  // A message as a JSON object in the shape of Fields. Bytes are base64 and enums are numbers;
  // Avro's logical types, and numbers that are not finite, are text that BigQuery reads.
  virtual absl::StatusOr<std::string> ToRow(Encoding encoding, std::string_view data) const = 0;
  // A message that has passed Check, in Avro's binary encoding. Only for an Avro schema.
  virtual absl::StatusOr<std::string> ToAvro(Encoding encoding, std::string_view data) const = 0;
};

}  // namespace sluice::pubsub
