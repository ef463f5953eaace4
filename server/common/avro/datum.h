#pragma once

#include <cstdint>
#include <string_view>

#include <absl/status/status.h>

#include "server/common/avro/schema.h"

namespace sluice::avro {

// Receives a datum's values in schema order. A union shows only as the value of its branch.
class Visitor {
 public:
  virtual ~Visitor() = default;

  virtual void OnNull() = 0;
  // A boolean as 0 or 1, an int, a long, or the index of an enum's symbol.
  virtual void OnInteger(const Node& type, int64_t value) = 0;
  virtual void OnReal(const Node& type, double value) = 0;
  // A string, bytes or a fixed.
  virtual void OnBytes(const Node& type, std::string_view value) = 0;
  // A record, array or map. OnMember precedes each value in it, with no key in an array.
  virtual void OnBegin(const Node& type) = 0;
  virtual void OnMember(const Node& container, std::string_view key) = 0;
  virtual void OnEnd(const Node& type) = 0;
};

// These check that `datum` is exactly one value of `type`; an error names the field and the reason.
// `visitor` may be null, and may have seen part of a datum that then fails.
absl::Status DecodeBinary(const Node& type, std::string_view datum, Visitor* visitor = nullptr);
// Avro's own JSON encoding, which wraps a union's value. Keys that a record lacks are ignored.
absl::Status DecodeJson(const Node& type, std::string_view datum, Visitor* visitor = nullptr);

// Decodes binary datums that follow one another, as in a block of a container file.
class DatumReader {
 public:
  explicit DatumReader(std::string_view datums);

  bool done() const { return rest_.empty(); }
  absl::Status Next(const Node& type, Visitor* visitor);
  size_t bytes_left() const { return rest_.size(); }

 private:
  std::string_view rest_;
  size_t values_left_;
};

}  // namespace sluice::avro
