#include "server/pubsub/schema/schema_registry.h"

#include <algorithm>
#include <random>
#include <ranges>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <google/pubsub/v1/pubsub.pb.h>

#include "server/common/fault.h"
#include "server/common/proto_time.h"
#include "server/pubsub/iam/policy_key.h"
#include "server/pubsub/resources/directory.h"

namespace sluice::pubsub {
namespace {

namespace v1 = google::pubsub::v1;
using storage::Key;

constexpr size_t kMaxRevisions = 20;

// revision key := "pR" schema_id:be64 ordinal:be64      value := google.pubsub.v1.Schema
// A deleted revision keeps its place, without a definition, because a topic's range may end at it.
Key RevisionsKey() { return Key::Meta("pR"); }

v1::Schema InView(v1::Schema schema, bool full) {
  if (!full) schema.clear_definition();
  return schema;
}

absl::Status CheckEncoding(v1::Encoding encoding) {
  if (encoding == v1::JSON || encoding == v1::BINARY) return absl::OkStatus();
  return InvalidArgument("The encoding must be JSON or BINARY.");
}

absl::Status CheckCompatible(const v1::Schema& schema, const Definition& definition,
                             const SchemaRevision& older) {
  absl::Status status = schema.type() == older.resource.type()
                            ? definition.CheckCompatible(*older.definition)
                            : InvalidArgument("Types do not match");
  if (status.ok()) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      "Compatibility checking failed to commit a schema revision for (schema=\"",
      older.resource.name(), "\"). (reason=\"Revision is incompatible with previous revision: ",
      older.resource.revision_id(), ". Failed with error: ", status.message(), ".\")."));
}

}  // namespace

// One schema. A change replaces the whole, so readers need no lock.
struct SchemaRegistry::History {
  using Revisions = std::vector<std::shared_ptr<const SchemaRevision>>;

  uint64_t id = 0;
  std::string name;
  Revisions revisions;  // By ordinal, which is oldest first.

  // Also finds a deleted revision.
  std::optional<size_t> Ordinal(std::string_view revision_id) const {
    for (size_t ordinal = revisions.size(); ordinal-- > 0;) {
      if (revisions[ordinal]->resource.revision_id() == revision_id) return ordinal;
    }
    return std::nullopt;
  }

  absl::StatusOr<size_t> LiveOrdinal(std::string_view revision_id) const {
    const std::optional<size_t> ordinal = Ordinal(revision_id);
    if (ordinal && revisions[*ordinal]->definition != nullptr) return *ordinal;
    return ResourceNotFound(absl::StrCat(name, "@", Shorten(revision_id)));
  }

  // Those not deleted from `first` to `last`, newest first. An empty id leaves that end open.
  Revisions Live(std::string_view first = "", std::string_view last = "") const {
    const size_t begin = first.empty() ? 0 : Ordinal(first).value_or(0);
    const size_t end =
        (last.empty() ? std::nullopt : Ordinal(last)).value_or(revisions.size() - 1) + 1;
    Revisions live;
    for (size_t ordinal = end; ordinal-- > begin;) {
      if (revisions[ordinal]->definition != nullptr) live.push_back(revisions[ordinal]);
    }
    return live;
  }
};

struct SchemaRegistry::Found {
  std::shared_ptr<const History> history;
  std::shared_ptr<const SchemaRevision> revision;
};

absl::StatusOr<std::unique_ptr<SchemaRegistry>> SchemaRegistry::Open(storage::Store& store,
                                                                     Runtime& runtime) {
  std::unique_ptr<SchemaRegistry> registry(new SchemaRegistry(store, runtime));
  RETURN_IF_ERROR(registry->Load({}));
  return registry;
}

absl::Status SchemaRegistry::Load(storage::IdRange ids) {
  std::map<uint64_t, History> histories;
  RETURN_IF_ERROR(store_.ForEach(
      RevisionsKey().Of(ids), [&](std::string_view key, std::string_view value) -> absl::Status {
        auto revision = std::make_shared<SchemaRevision>();
        ASSIGN_OR_RETURN(revision->resource, storage::ParseRecord<Schema>(value));
        if (!revision->resource.definition().empty()) {
          ASSIGN_OR_RETURN(revision->definition, Definition::Parse(revision->resource));
        }
        History& history = histories[Key::NumberAt(key, 0)];
        history.name = revision->resource.name();
        history.revisions.push_back(std::move(revision));
        return absl::OkStatus();
      }));
  const std::lock_guard lock(mutex_);
  for (auto& [id, history] : histories) {
    history.id = id;
    const auto shared = std::make_shared<const History>(std::move(history));
    histories_by_id_[id] = histories_by_name_[shared->name] = shared;
  }
  return absl::OkStatus();
}

void SchemaRegistry::Register(transport::MethodTable& table) {
  constexpr std::string_view kService = "google.pubsub.v1.SchemaService";
  table.AddService(kService);
  // Parsing and comparing large schemas is too slow for an I/O thread.
  const auto add = [&]<typename Result, typename Request>(
                       std::string_view method, Result (SchemaRegistry::*handler)(const Request&)) {
    table.AddUnary(
        absl::StrCat(kService, ".", method),
        transport::OnWorkers(runtime_.workers,
                             [this, handler](const std::shared_ptr<transport::UnaryCall>& call) {
                               call->Reply(transport::MethodTable::Invoke<Request>(
                                   std::bind_front(handler, this), call->request()));
                             }));
  };
  add("CreateSchema", &SchemaRegistry::Create);
  add("GetSchema", &SchemaRegistry::Get);
  add("ListSchemas", &SchemaRegistry::List);
  add("ListSchemaRevisions", &SchemaRegistry::ListRevisions);
  add("CommitSchema", &SchemaRegistry::Commit);
  add("RollbackSchema", &SchemaRegistry::Rollback);
  add("DeleteSchemaRevision", &SchemaRegistry::DeleteRevision);
  add("DeleteSchema", &SchemaRegistry::Delete);
  add("ValidateSchema", &SchemaRegistry::ValidateSchema);
  add("ValidateMessage", &SchemaRegistry::ValidateMessage);
}

absl::Status SchemaRegistry::Replace(const ProjectScope& project, storage::IdRange ids,
                                     storage::Batch& batch,
                                     absl::FunctionRef<absl::Status()> write) {
  RETURN_IF_ERROR(Erase(ValuesUnder(histories_by_name_, project.NamePrefix()), batch, write));
  return Load(ids);
}

void SchemaRegistry::ListHoldings(const ProjectScope& project, storage::Holdings& holdings) const {
  for (const auto& history : ValuesUnder(histories_by_name_, project.NamePrefix())) {
    holdings.definitions.push_back(RevisionsKey().Number(history->id).All());
    holdings.contents.push_back(PolicyKey(history->id).All());
  }
}

absl::StatusOr<uint64_t> SchemaRegistry::Resolve(const v1::SchemaSettings& settings) const {
  ASSIGN_OR_RETURN(const auto history, Find(settings.schema()));
  RETURN_IF_ERROR(CheckEncoding(settings.encoding()));
  for (const std::string& end : {settings.first_revision_id(), settings.last_revision_id()}) {
    if (!end.empty()) RETURN_IF_ERROR(history->LiveOrdinal(end).status());
  }
  if (history->Live(settings.first_revision_id(), settings.last_revision_id()).empty()) {
    return InvalidArgument("first_revision_id must not be newer than last_revision_id.");
  }
  return history->id;
}

absl::StatusOr<uint64_t> SchemaRegistry::IdOf(std::string_view name) const {
  ASSIGN_OR_RETURN(const auto history, Find(name));
  return history->id;
}

bool SchemaRegistry::Exists(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  return histories_by_id_.contains(id);
}

std::vector<std::string> SchemaRegistry::Names() const {
  const std::lock_guard lock(mutex_);
  const auto names = std::views::keys(histories_by_name_);
  return {names.begin(), names.end()};
}

absl::StatusOr<SchemaValidator> SchemaRegistry::ValidatorFor(
    uint64_t id, const v1::SchemaSettings& settings) const {
  const std::lock_guard lock(mutex_);
  const auto found = histories_by_id_.find(id);
  if (found == histories_by_id_.end()) {
    return absl::FailedPreconditionError("The topic's schema has been deleted.");
  }
  History::Revisions allowed =
      found->second->Live(settings.first_revision_id(), settings.last_revision_id());
  if (allowed.empty()) {
    return absl::FailedPreconditionError(
        "Every schema revision that the topic allows has been deleted.");
  }
  return SchemaValidator(std::move(allowed), settings.encoding());
}

absl::StatusOr<v1::Schema> SchemaRegistry::Create(const v1::CreateSchemaRequest& request) {
  RETURN_IF_ERROR(CheckProjectName(request.parent()));
  History history = {.name = absl::StrCat(request.parent(), "/schemas/", request.schema_id())};
  RETURN_IF_ERROR(CheckName("schemas", history.name));
  ASSIGN_OR_RETURN(auto definition, Definition::Parse(request.schema()));
  const std::lock_guard changing(change_mutex_);
  if (histories_by_name_.contains(history.name)) {
    return ResourceExists(history.name);
  }
  ASSIGN_OR_RETURN(history.id, store_.NewId());
  return Append(std::move(history), request.schema(), std::move(definition));
}

absl::StatusOr<v1::Schema> SchemaRegistry::Get(const v1::GetSchemaRequest& request) {
  ASSIGN_OR_RETURN(const Found found, FindRevision(request.name()));
  return InView(found.revision->resource, request.view() != v1::BASIC);
}

absl::StatusOr<v1::ListSchemasResponse> SchemaRegistry::List(
    const v1::ListSchemasRequest& request) {
  RETURN_IF_ERROR(CheckProjectName(request.parent()));
  v1::ListSchemasResponse response;
  const auto add = [&](const History& history) {
    *response.add_schemas() = InView(history.Live()[0]->resource, request.view() == v1::FULL);
  };
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   ListPage(histories_by_name_, request.parent() + "/schemas/", request, add));
  return response;
}

absl::StatusOr<v1::ListSchemaRevisionsResponse> SchemaRegistry::ListRevisions(
    const v1::ListSchemaRevisionsRequest& request) {
  ASSIGN_OR_RETURN(const auto history, Find(request.name()));
  ASSIGN_OR_RETURN(const int page_size, PageSize(request.page_size()));
  const std::string& token = request.page_token();  // The id of the page's first revision.
  if (!token.empty() && !history->Ordinal(token)) return InvalidArgument("Invalid page token.");
  v1::ListSchemaRevisionsResponse response;
  for (const auto& revision : history->Live("", token)) {
    if (response.schemas_size() == page_size) {
      response.set_next_page_token(revision->resource.revision_id());
      break;
    }
    *response.add_schemas() = InView(revision->resource, request.view() == v1::FULL);
  }
  return response;
}

absl::StatusOr<v1::Schema> SchemaRegistry::Commit(const v1::CommitSchemaRequest& request) {
  const std::lock_guard changing(change_mutex_);
  ASSIGN_OR_RETURN(const auto history, Find(request.name()));
  ASSIGN_OR_RETURN(auto definition, Definition::Parse(request.schema()));
  for (const auto& older : history->Live()) {
    RETURN_IF_ERROR(CheckCompatible(request.schema(), *definition, *older));
  }
  return Append(*history, request.schema(), std::move(definition));
}

absl::StatusOr<v1::Schema> SchemaRegistry::Rollback(const v1::RollbackSchemaRequest& request) {
  const std::lock_guard changing(change_mutex_);
  ASSIGN_OR_RETURN(const auto history, Find(request.name()));
  if (request.revision_id().empty()) return InvalidArgument("revision_id is required.");
  ASSIGN_OR_RETURN(const size_t ordinal, history->LiveOrdinal(request.revision_id()));
  const auto& target = history->revisions[ordinal];
  if (target == history->Live()[0]) {
    return InvalidArgument("Cannot roll back to ", request.revision_id(),
                           ", which is already the latest revision.");
  }
  return Append(*history, target->resource, target->definition);
}

absl::StatusOr<v1::Schema> SchemaRegistry::DeleteRevision(
    const v1::DeleteSchemaRevisionRequest& request) {
  std::string name = request.name();
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Older clients still send it.
  const std::string& separate_id = request.revision_id();
#pragma GCC diagnostic pop
  if (!absl::StrContains(name, '@')) {
    if (separate_id.empty()) return InvalidArgument("The name must end in @ and a revision id.");
    absl::StrAppend(&name, "@", separate_id);
  }
  const std::lock_guard changing(change_mutex_);
  ASSIGN_OR_RETURN(const Found found, FindRevision(name));
  if (found.history->Live().size() == 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("This schema contains only one revision, which can only be deleted by "
                     "deleting the parent schema: (schema=\"",
                     name, "\")."));
  }
  History history = *found.history;
  const size_t ordinal = *history.Ordinal(found.revision->resource.revision_id());
  history.revisions[ordinal] =
      std::make_shared<SchemaRevision>(InView(found.revision->resource, false));
  RETURN_IF_ERROR(Save(std::move(history), ordinal));
  return found.revision->resource;
}

absl::Status SchemaRegistry::Delete(const v1::DeleteSchemaRequest& request) {
  const std::lock_guard changing(change_mutex_);
  ASSIGN_OR_RETURN(const auto history, Find(request.name()));
  storage::Batch batch;
  return Erase({history}, batch, [&] { return store_.Write(batch); });
}

absl::Status SchemaRegistry::ValidateSchema(const v1::ValidateSchemaRequest& request) {
  RETURN_IF_ERROR(CheckProjectName(request.parent()));
  return Definition::Parse(request.schema()).status();
}

absl::Status SchemaRegistry::ValidateMessage(const v1::ValidateMessageRequest& request) {
  RETURN_IF_ERROR(CheckProjectName(request.parent()));
  RETURN_IF_ERROR(CheckEncoding(request.encoding()));
  std::shared_ptr<const SchemaRevision> revision;
  if (request.has_name()) {
    ASSIGN_OR_RETURN(const Found found, FindRevision(request.name()));
    revision = found.revision;
  } else if (request.has_schema()) {
    ASSIGN_OR_RETURN(auto definition, Definition::Parse(request.schema()));
    revision = std::make_shared<SchemaRevision>(request.schema(), std::move(definition));
  } else {
    return InvalidArgument("One of name and schema is required.");
  }
  return SchemaValidator({revision}, request.encoding()).Validate(request.message()).status();
}

absl::StatusOr<std::shared_ptr<const SchemaRegistry::History>> SchemaRegistry::Find(
    std::string_view name) const {
  RETURN_IF_ERROR(CheckName("schemas", name));
  const std::lock_guard lock(mutex_);
  const auto found = histories_by_name_.find(name);
  if (found == histories_by_name_.end()) return ResourceNotFound(name);
  return found->second;
}

absl::StatusOr<SchemaRegistry::Found> SchemaRegistry::FindRevision(std::string_view name) const {
  const size_t at = name.find('@');
  ASSIGN_OR_RETURN(const auto history, Find(name.substr(0, at)));
  if (at == std::string_view::npos) return Found{history, history->Live()[0]};
  ASSIGN_OR_RETURN(const size_t ordinal, history->LiveOrdinal(name.substr(at + 1)));
  return Found{history, history->revisions[ordinal]};
}

absl::StatusOr<v1::Schema> SchemaRegistry::Append(History history, const Schema& source,
                                                  std::shared_ptr<const Definition> definition) {
  if (history.Live().size() == kMaxRevisions) {
    return absl::ResourceExhaustedError(
        absl::StrCat("You have exceeded your revisions per schema quota (schema=\"", history.name,
                     "\"). The maximum is ", kMaxRevisions, "."));
  }
  Schema schema;
  schema.set_name(history.name);
  schema.set_type(source.type());
  schema.set_definition(source.definition());
  *schema.mutable_revision_create_time() = ToProto(runtime_.clock.Now());
  do {
    schema.set_revision_id(absl::StrFormat("%08x", std::random_device()()));
  } while (history.Ordinal(schema.revision_id()));
  const size_t ordinal = history.revisions.size();
  history.revisions.push_back(std::make_shared<SchemaRevision>(schema, std::move(definition)));
  RETURN_IF_ERROR(Save(std::move(history), ordinal));
  return schema;
}

absl::Status SchemaRegistry::Save(History history, size_t changed_ordinal) {
  RETURN_IF_ERROR(store_.Put(RevisionsKey().Number(history.id).Number(changed_ordinal),
                             history.revisions[changed_ordinal]->resource.SerializeAsString()));
  const auto shared = std::make_shared<const History>(std::move(history));
  const std::lock_guard lock(mutex_);
  histories_by_id_[shared->id] = histories_by_name_[shared->name] = shared;
  return absl::OkStatus();
}

absl::Status SchemaRegistry::Erase(const std::vector<std::shared_ptr<const History>>& histories,
                                   storage::Batch& batch, absl::FunctionRef<absl::Status()> write) {
  for (const auto& history : histories) {
    batch.DeleteRange(RevisionsKey().Number(history->id).All());
    batch.Delete(PolicyKey(history->id));
  }
  RETURN_IF_ERROR(write());
  const std::lock_guard lock(mutex_);
  for (const auto& history : histories) {
    histories_by_name_.erase(history->name);
    histories_by_id_.erase(history->id);
  }
  return absl::OkStatus();
}

}  // namespace sluice::pubsub
