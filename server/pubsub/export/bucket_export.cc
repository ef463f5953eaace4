#include "server/pubsub/export/bucket_export.h"

#include <mutex>

#include <absl/container/flat_hash_set.h>

#include "server/common/proto_time.h"
#include "server/pubsub/export/exporter.h"
#include "server/pubsub/export/file_layout.h"
#include "server/pubsub/limits.h"

namespace sluice::pubsub {
namespace {

// Each message of an open file has a lease in memory.
constexpr int64_t kMostMessagesPerFile = 250'000;
// The exporter itself ends its leases, however far the clock is advanced.
constexpr absl::Duration kLease = absl::Hours(24 * 365 * 100);
// At most what a container file adds around its schema, and around a block.
constexpr int64_t kAvroHeaderBytes = 64;
constexpr int64_t kAvroBlockBytes = 24;

void AddAll(std::vector<AckId>& ids, const std::vector<AckId>& more) {
  ids.insert(ids.end(), more.begin(), more.end());
}

absl::Status CheckWritable(ObjectSink& objects, const ExportTarget& target, absl::Time now) {
  RETURN_IF_ERROR(FileLayout::Plan(target.settings, target.schema).status());
  const v1::CloudStorageConfig& config = target.settings.cloud_storage_config();
  return objects.Create(config.bucket(), NewFileName(config, now), "").status();
}

// The messages that are on their way to one object.
class File {
 public:
  File(const v1::CloudStorageConfig& config, std::unique_ptr<ObjectSink::Object> object,
       std::string revision_id, size_t schema_size, absl::Time due)
      : object_(std::move(object)),
        revision_id_(std::move(revision_id)),
        due_(due),
        avro_(config.has_avro_config()),
        messages_left_(config.max_messages() == 0
                           ? kMostMessagesPerFile
                           : std::min(config.max_messages(), kMostMessagesPerFile)),
        bytes_left_((config.max_bytes() == 0 ? INT64_MAX : config.max_bytes()) -
                    (avro_ ? kAvroHeaderBytes + static_cast<int64_t>(schema_size) : 0)) {}

  const std::vector<AckId>& ids() const { return ids_; }
  absl::Time due() const { return due_; }
  bool full() const { return messages_left_ == 0 || bytes_left_ <= 0; }

  bool Takes(const Delivery& delivery, std::string_view encoded,
             std::string_view revision_id) const {
    return revision_id == revision_id_ && delivery.record->publish_time() < due_ &&
           Cost(encoded) <= bytes_left_;
  }

  void Add(AckId id, std::string_view encoded) {
    bytes_left_ -= Cost(encoded);
    --messages_left_;
    if (!avro_ && !ids_.empty()) pending_ += '\n';
    pending_ += encoded;
    ++pending_count_;
    ids_.push_back(id);
  }

  absl::Status Flush() {
    if (pending_count_ == 0) return absl::OkStatus();
    return object_->Append(std::exchange(pending_count_, 0), std::exchange(pending_, {}));
  }

  absl::Status Commit() {
    RETURN_IF_ERROR(Flush());
    return object_->Commit();
  }

 private:
  int64_t Cost(std::string_view encoded) const {
    if (avro_) return std::ssize(encoded) + (pending_count_ == 0 ? kAvroBlockBytes : 0);
    return std::ssize(encoded) + (ids_.empty() ? 0 : 1);
  }

  const std::unique_ptr<ObjectSink::Object> object_;
  const std::string revision_id_;
  const absl::Time due_;
  const bool avro_;
  int64_t messages_left_;
  int64_t bytes_left_;
  std::vector<AckId> ids_;
  std::string pending_;
  int64_t pending_count_ = 0;
};

// A file's time runs from its first message's publish time, so neither a slow worker nor a restart
// puts it off. Once it is due, it still takes what was published before then.
class BucketExporter final : public Exporter {
 public:
  BucketExporter(Subscription& subscription, ObjectSink& objects)
      : Exporter(subscription), objects_(objects) {}

  std::optional<Demand> Want() override {
    if (faulty()) return std::nullopt;
    wanted_at_ = broker().runtime.clock.Now();
    return Demand{.messages = limits::kMessagesPerCall, .lease = kLease};
  }

  void OnNothing() override {
    if (wanted_at_ < due_) return;
    due_ = absl::InfiniteFuture();
    drained_at_ = wanted_at_;
    Post({});
  }

  // Gives the open file's messages back.
  void End(const absl::Status& /*reason*/) override { Post({}); }

 private:
  // What became of the messages in one turn on a worker.
  struct Turn {
    std::optional<ExportTarget> target;
    absl::Time wanted_at;
    absl::Time drained_at;
    std::vector<AckId> written;
    std::vector<AckId> returned;
    Refusals refused;
  };

  void Export(const DeliveryBatch& batch) override {
    const std::lock_guard one_at_a_time(working_);
    Turn turn;
    {
      const Broker::Lock lock(broker());
      turn = {target(), wanted_at_, drained_at_};
      if (attached() && file_ && WillComeAgain(file_->ids().back()))
        turn.returned = std::exchange(file_, nullptr)->ids();
    }
    const absl::Status outcome = turn.target ? Write(batch, turn) : absl::CancelledError();
    if (!outcome.ok()) {
      AddAll(turn.returned, batch.ids());
      if (file_) AddAll(turn.returned, std::exchange(file_, nullptr)->ids());
    }

    const Broker::Lock lock(broker());
    if (!batch.deliveries.empty()) subscription().Resume(*this);
    const absl::StatusOr<absl::Time> now =
        turn.written.empty() ? subscription().CatchUp() : subscription().Use();
    if (!now.ok()) return;
    subscription().backlog().Drop(turn.written);
    subscription().Refuse(turn.refused, "a message does not fit the topic's schema", *now);
    subscription().backlog().Release(turn.returned);
    if (attached()) Conclude(outcome, *now);
  }

  // After a seek back, the open file would otherwise get its messages twice. Needs the lock.
  bool WillComeAgain(AckId id) const {
    const Backlog& backlog = subscription().backlog();
    return !backlog.IsCurrent(id) && !backlog.acked().Contains(id.position);
  }

  absl::Status Write(const DeliveryBatch& batch, Turn& turn) {
    if (batch.deliveries.empty()) {
      if (!file_) return CheckWritable(objects_, *turn.target, turn.wanted_at);
      return file_->due() <= turn.drained_at ? Close(turn) : absl::OkStatus();
    }
    const v1::Subscription& settings = turn.target->settings;
    ASSIGN_OR_RETURN(const FileLayout layout, FileLayout::Plan(settings, turn.target->schema));
    absl::flat_hash_set<std::string_view> held_keys;
    std::string encoded;
    for (const Delivery& delivery : batch.deliveries) {
      const std::string_view key = delivery.record->ordering_key();
      if (held_keys.contains(key)) {
        turn.returned.push_back(delivery.id);
      } else if (const auto revision = layout.Encode(delivery, encoded); revision.ok()) {
        RETURN_IF_ERROR(Add(delivery, encoded, layout, *revision, turn));
      } else {
        turn.refused.emplace_back(delivery.id, revision.status());
        if (settings.enable_message_ordering() && !key.empty()) held_keys.insert(key);
      }
    }
    return file_ ? file_->Flush() : absl::OkStatus();
  }

  absl::Status Add(const Delivery& delivery, std::string_view encoded, const FileLayout& layout,
                   const SchemaRevision* revision, Turn& turn) {
    const std::string revision_id = revision == nullptr ? "" : revision->resource.revision_id();
    if (file_ && !file_->Takes(delivery, encoded, revision_id)) RETURN_IF_ERROR(Close(turn));
    if (!file_) {
      const v1::CloudStorageConfig& config = turn.target->settings.cloud_storage_config();
      ASSIGN_OR_RETURN(const std::string schema, layout.AvroSchema(revision));
      ASSIGN_OR_RETURN(auto object, objects_.Create(config.bucket(),
                                                    NewFileName(config, turn.wanted_at), schema));
      file_ = std::make_unique<File>(
          config, std::move(object), revision_id, schema.size(),
          delivery.record->publish_time() + FromProto(config.max_duration()));
    }
    file_->Add(delivery.id, encoded);
    return file_->full() ? Close(turn) : absl::OkStatus();
  }

  absl::Status Close(Turn& turn) {
    RETURN_IF_ERROR(file_->Commit());
    AddAll(turn.written, std::exchange(file_, nullptr)->ids());
    return absl::OkStatus();
  }

  void Conclude(const absl::Status& outcome, absl::Time now) {
    using Config = v1::BigQueryConfig;
    Report(outcome.ok()                          ? Config::ACTIVE
           : absl::IsNotFound(outcome)           ? Config::NOT_FOUND
           : absl::IsFailedPrecondition(outcome) ? Config::SCHEMA_MISMATCH
                                                 : Config::PERMISSION_DENIED,
           outcome, "bucket");
    if (!outcome.ok()) RecheckLater(now);
    const absl::Time due = file_ ? file_->due() : absl::InfiniteFuture();
    if (std::exchange(due_, due) != due) timer_ = file_ ? WakeAt(due) : Timer();
  }

  ObjectSink& objects_;

  std::mutex working_;  // Taken before the broker's lock.
  std::unique_ptr<File> file_;

  // Under the broker's lock.
  absl::Time wanted_at_ = absl::UnixEpoch();
  absl::Time drained_at_ = absl::InfinitePast();  // When a due file last had nothing more to take.
  absl::Time due_ = absl::InfiniteFuture();
  Timer timer_;
};

}  // namespace

absl::Status CheckBucketExport(Broker& broker, ObjectSink& objects,
                               const v1::Subscription& settings) {
  if (!settings.has_cloud_storage_config()) return absl::OkStatus();
  const absl::Status writable =
      CheckWritable(objects, ExportTarget::Proposed(broker, settings), broker.runtime.clock.Now());
  return absl::IsFailedPrecondition(writable) ? InvalidArgument(writable.message()) : writable;
}

std::shared_ptr<Consumer> NewBucketExporter(Subscription& subscription, ObjectSink& objects) {
  auto exporter = std::make_shared<BucketExporter>(subscription, objects);
  exporter->Recheck();
  return exporter;
}

}  // namespace sluice::pubsub
