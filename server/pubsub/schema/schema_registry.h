#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "server/common/project_scope.h"
#include "server/common/runtime.h"
#include "server/pubsub/schema/schema_validator.h"
#include "server/transport/method_table.h"
#include "storage/archive.h"

namespace google::pubsub::v1 {
class SchemaSettings;
}

namespace sluice::pubsub {

// Every schema, and the SchemaService. Thread-safe; it calls nothing else under its locks.
class SchemaRegistry {
 public:
  // What a topic names once its schema is gone.
  static constexpr std::string_view kDeletedSchema = "_deleted-schema_";

  static absl::StatusOr<std::unique_ptr<SchemaRegistry>> Open(storage::Store& store,
                                                              Runtime& runtime);

  void Register(transport::MethodTable& table);

  // Taken before the broker's lock, and held over the two calls below.
  [[nodiscard]] std::unique_lock<std::mutex> LockChanges() {
    return std::unique_lock(change_mutex_);
  }
  // Has `write` store `batch` with the project's schemas deleted, then takes up those with `ids`.
  absl::Status Replace(const ProjectScope& project, storage::IdRange ids, storage::Batch& batch,
                       absl::FunctionRef<absl::Status()> write);
  void ListHoldings(const ProjectScope& project, storage::Holdings& holdings) const;

  // Checks a topic's settings and gives the schema's id, which no later namesake will have.
  absl::StatusOr<uint64_t> Resolve(const google::pubsub::v1::SchemaSettings& settings) const;
  absl::StatusOr<uint64_t> IdOf(std::string_view name) const;
  bool Exists(uint64_t id) const;
  std::vector<std::string> Names() const;

  // For `settings` that resolved to `id`. Cheap: take one per publish request, so that a new
  // revision applies at once. Fails if the schema, or every allowed revision, has been deleted.
  absl::StatusOr<SchemaValidator> ValidatorFor(
      uint64_t id, const google::pubsub::v1::SchemaSettings& settings) const;

 private:
  using Schema = google::pubsub::v1::Schema;
  struct History;
  struct Found;

  SchemaRegistry(storage::Store& store, Runtime& runtime) : store_(store), runtime_(runtime) {}

  absl::StatusOr<Schema> Create(const google::pubsub::v1::CreateSchemaRequest& request);
  absl::StatusOr<Schema> Get(const google::pubsub::v1::GetSchemaRequest& request);
  absl::StatusOr<google::pubsub::v1::ListSchemasResponse> List(
      const google::pubsub::v1::ListSchemasRequest& request);
  absl::StatusOr<google::pubsub::v1::ListSchemaRevisionsResponse> ListRevisions(
      const google::pubsub::v1::ListSchemaRevisionsRequest& request);
  absl::StatusOr<Schema> Commit(const google::pubsub::v1::CommitSchemaRequest& request);
  absl::StatusOr<Schema> Rollback(const google::pubsub::v1::RollbackSchemaRequest& request);
  absl::StatusOr<Schema> DeleteRevision(
      const google::pubsub::v1::DeleteSchemaRevisionRequest& request);
  absl::Status Delete(const google::pubsub::v1::DeleteSchemaRequest& request);
  absl::Status ValidateSchema(const google::pubsub::v1::ValidateSchemaRequest& request);
  absl::Status ValidateMessage(const google::pubsub::v1::ValidateMessageRequest& request);

  absl::StatusOr<std::shared_ptr<const History>> Find(std::string_view name) const;
  // `name` may end in "@REVISION"; otherwise this finds the latest.
  absl::StatusOr<Found> FindRevision(std::string_view name) const;

  // These need `change_mutex_`.
  absl::StatusOr<Schema> Append(History history, const Schema& source,
                                std::shared_ptr<const Definition> definition);
  absl::Status Save(History history, size_t changed_ordinal);
  absl::Status Load(storage::IdRange ids);
  absl::Status Erase(const std::vector<std::shared_ptr<const History>>& histories,
                     storage::Batch& batch, absl::FunctionRef<absl::Status()> write);

  storage::Store& store_;
  Runtime& runtime_;

  std::mutex change_mutex_;   // Held through a change; taken before `mutex_`.
  mutable std::mutex mutex_;  // Held only to use the maps. Changing them takes both.
  std::map<std::string, std::shared_ptr<const History>, std::less<>> histories_by_name_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const History>> histories_by_id_;
};

}  // namespace sluice::pubsub
