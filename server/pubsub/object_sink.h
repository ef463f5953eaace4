#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace sluice::pubsub {

// All that Cloud Storage subscriptions know of buckets. Every call blocks, and may load BigQuery's
// library, so it belongs on a worker. A missing bucket is NOT_FOUND. Thread-safe.
class ObjectSink {
 public:
  // No reader sees it before Commit, and it leaves no trace if it is destroyed first.
  class Object {
   public:
    virtual ~Object() = default;

    // Adds `count` messages: as text, or as Avro datums in the binary encoding.
    virtual absl::Status Append(int64_t count, std::string_view bytes) = 0;
    virtual absl::Status Commit() = 0;
  };

  virtual ~ObjectSink() = default;

  // With an `avro_schema`, the object is an Avro container file.
  virtual absl::StatusOr<std::unique_ptr<Object>> Create(const std::string& bucket,
                                                         const std::string& name,
                                                         std::string_view avro_schema) = 0;
};

}  // namespace sluice::pubsub
