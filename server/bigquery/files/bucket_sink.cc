#include "server/bigquery/files/bucket_sink.h"

#include <absl/strings/match.h>
#include <arrow/io/interfaces.h>
#include <arrow/status.h>

#include "server/bigquery/files/container.h"
#include "server/common/status.h"

namespace sluice::bigquery::files {
namespace {

class MessageFile final : public pubsub::ObjectSink::Object {
 public:
  MessageFile(const Buckets& buckets, std::string bucket, std::unique_ptr<NewObject> object,
              std::optional<ContainerWriter> container)
      : buckets_(buckets),
        bucket_(std::move(bucket)),
        object_(std::move(object)),
        container_(std::move(container)) {}

  absl::Status Append(int64_t count, std::string_view bytes) override {
    if (container_) return container_->WriteBlock(count, bytes);
    const arrow::Status written = object_->stream()->Write(bytes);
    return written.ok() ? absl::OkStatus() : InvalidArgument(written.ToString());
  }

  absl::Status Commit() override {
    // It may have been deleted in the minutes since the file was begun.
    RETURN_IF_ERROR(buckets_.CheckBucket(bucket_));
    return object_->Commit();
  }

 private:
  const Buckets& buckets_;
  const std::string bucket_;
  const std::unique_ptr<NewObject> object_;
  std::optional<ContainerWriter> container_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<pubsub::ObjectSink::Object>> BucketSink::Create(
    const std::string& bucket, const std::string& name, std::string_view avro_schema) {
  // Pub/Sub would keep slashes that BigQuery's URIs run together.
  if (absl::StrContains("/" + name, "//"))
    return InvalidArgument("Invalid file name: no part of an object's name may be empty.");
  ASSIGN_OR_RETURN(auto object, buckets_.Create(ObjectName{bucket, name}.Uri()));
  std::optional<ContainerWriter> container;
  if (!avro_schema.empty()) {
    ASSIGN_OR_RETURN(container,
                     ContainerWriter::Open(*object->stream(), avro_schema, AvroCodec::kNull));
  }
  return std::make_unique<MessageFile>(buckets_, bucket, std::move(object), std::move(container));
}

}  // namespace sluice::bigquery::files
