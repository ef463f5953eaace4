#pragma once

#include "server/bigquery/files/buckets.h"
#include "server/pubsub/object_sink.h"

namespace sluice::bigquery::files {

// The bucket side of Cloud Storage subscriptions.
class BucketSink final : public pubsub::ObjectSink {
 public:
  explicit BucketSink(const Buckets& buckets) : buckets_(buckets) {}

  absl::StatusOr<std::unique_ptr<Object>> Create(const std::string& bucket, const std::string& name,
                                                 std::string_view avro_schema) override;

 private:
  const Buckets& buckets_;
};

}  // namespace sluice::bigquery::files
