// The shape of a config file: which resources it lists, where, and under what names.

#include "server/control/config/plan.h"

#include <algorithm>
#include <map>
#include <span>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "server/control/config/values.h"

namespace sluice::config {
namespace {

// What a short name is short for.
struct Scope {
  std::string project;
  std::string parent;  // The full name of the topic, or the id of the dataset, that lists it.
};

// An entry in a list of resources: a mapping, or a name alone.
Members MembersOf(const Field& entry) {
  if (!entry.is_scalar()) return Members(entry);
  Node map = {Node::Kind::kMap};
  map.children.push_back({"name", entry.line(), std::make_shared<Node>(entry.node())});
  return Members(Field(entry.file(), entry.line(), std::make_shared<Node>(std::move(map))));
}

std::string ProjectName(const std::string& project, const Field& user) {
  if (project.empty())
    user.Fail("This name needs a project. Add \"project: ID\" at the top of the file.");
  return "projects/" + project;
}

std::string FullName(const std::string& project, std::string_view collection,
                     const std::string& name, const Field& user) {
  if (!absl::StrContains(name, '/'))
    return absl::StrCat(ProjectName(project, user), "/", collection, "/", name);
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  if (parts.size() != 4 || parts[0] != "projects" || parts[2] != collection)
    user.Fail("Expected ID or projects/PROJECT/", collection, "/ID.");
  return name;
}

std::string ProjectOf(std::string_view name) {
  return std::vector<std::string>(absl::StrSplit(name, '/'))[1];
}

// Completes the name that one resource gives for another, at a path in its settings.
void Qualify(Resource& resource, std::initializer_list<std::string_view> path,
             std::string_view collection) {
  Json* name = &resource.settings;
  Field source = resource.source;
  for (const std::string_view step : path) {
    if (!name->contains(step)) return;
    name = &(*name)[step];
    source = source.Find(step).value_or(source);
  }
  const std::string project = ProjectOf(resource.name);
  const std::string text = name->get<std::string>();
  if (collection != "tables") {
    *name = FullName(project, collection, text, source);
  } else if (std::ranges::count(text, '.') == 1 && !absl::StrContains(text, ':')) {
    *name = absl::StrCat(project, ".", text);
  }
}

class PlanReader {
 public:
  explicit PlanReader(const FileReader& read_file) : read_file_(read_file) {}

  void Read(const Source& source, const std::string& project) {
    source_ = &source;
    const Field root = ParseDocument(source.name, DecodeText(source.name, source.content));
    if (root.node().kind == Node::Kind::kNull) return;
    if (!root.is_map()) root.Fail("Expected a mapping, with keys such as project and topics.");
    Members members(root);
    const std::optional<Field> id = members.Take({"project", "projectId"});
    for (const Field& entry : members.TakeItems("projects")) {
      Members inner = MembersOf(entry);
      const std::optional<Field> inner_id = inner.Take({"id", "projectId", "project", "name"});
      if (!inner_id) entry.Fail("A project needs an id.");
      ReadProject(inner, ProjectId(*inner_id));
    }
    ReadProject(members, id ? ProjectId(*id) : project);
  }

  Plan Finish() && { return std::move(plan_); }

 private:
  Files files() { return {*source_, read_file_, plan_.missing_files}; }

  static std::string ProjectId(const Field& id) {
    const std::string_view text = absl::StripPrefix(id.Text(), "projects/");
    if (text.empty() || text.find_first_of("/ \t\n") != std::string_view::npos)
      id.Fail("Expected a project's id, which has no spaces or slashes.");
    return std::string(text);
  }

  void ReadProject(Members& members, const std::string& project) {
    const Scope scope = {project};
    for (const Field& entry : members.TakeItems("schemas")) ReadSchemaResource(entry, scope);
    for (const Field& entry : members.TakeItems("topics")) ReadTopic(entry, scope);
    for (const Field& entry : members.TakeItems("subscriptions")) ReadSubscription(entry, scope);
    for (const Field& entry : members.TakeItems("datasets")) ReadDataset(entry, scope);
    ReadTables(members, scope);
    for (const Field& member : members.rest()) {
      // These only hold anchors.
      if (member.key().starts_with("x-") || member.node().aliased) continue;
      if (member.key() == "messages") member.Fail("Messages go under their topic.");
      if (member.key() == "rows") member.Fail("Rows go under their table.");
      members.RefuseUnknown(member, {"x-ANYTHING"});
    }
  }

  static Resource StartPubSub(Kind kind, std::string_view collection, const Field& entry,
                              Members& members, const Scope& scope) {
    const std::optional<Field> name = members.Take({"name", "id"});
    if (!name || name->Text().empty()) entry.Fail("A name is required.");
    return {.kind = kind,
            .name = FullName(scope.project, collection, name->Text(), *name),
            .source = entry,
            .name_source = entry.is_scalar() ? entry : *name};
  }

  void ReadSchemaResource(const Field& entry, const Scope& scope) {
    Members members = MembersOf(entry);
    Resource schema = StartPubSub(Kind::kSchema, "schemas", entry, members, scope);
    // An Avro schema is JSON, which may stand in the file as it is.
    const std::optional<Field> definition = entry.Find("definition");
    const bool inline_json = definition && !definition->is_scalar();
    if (inline_json) members.Take({"definition", "definitionFile"});
    schema.settings = ReadProto("Schema", members, files());
    if (inline_json) schema.settings["definition"] = ToJsonText(definition->node());
    Add(std::move(schema));
  }

  void ReadTopic(const Field& entry, const Scope& scope) {
    Members members = MembersOf(entry);
    Resource topic = StartPubSub(Kind::kTopic, "topics", entry, members, scope);
    for (const Field& subscription : members.TakeItems("subscriptions"))
      ReadSubscription(subscription, {ProjectOf(topic.name), topic.name});
    if (const std::optional<Field> messages = members.Take({"messages", "messagesFile"})) {
      for (const Field& message : files().Records(*messages))
        topic.messages.push_back({ReadMessage(message, files()), message});
    }
    topic.settings = ReadProto("Topic", members, files());
    Qualify(topic, {"schemaSettings", "schema"}, "schemas");
    Add(std::move(topic));
  }

  void ReadSubscription(const Field& entry, const Scope& scope) {
    Members members = MembersOf(entry);
    Resource subscription =
        StartPubSub(Kind::kSubscription, "subscriptions", entry, members, scope);
    subscription.settings = ReadProto("Subscription", members, files());
    Qualify(subscription, {"topic"}, "topics");
    Qualify(subscription, {"deadLetterPolicy", "deadLetterTopic"}, "topics");
    Qualify(subscription, {"bigqueryConfig", "table"}, "tables");
    const std::string topic = *subscription.settings.emplace("topic", scope.parent).first;
    if (topic.empty()) entry.Fail("A subscription needs a topic.");
    if (!scope.parent.empty() && topic != scope.parent)
      entry.Find("topic")->Fail("The subscription is listed under another topic.");
    Add(std::move(subscription));
  }

  // Finds the ids that `keys` names, outermost first: in a reference, beside it, or in a dotted
  // name. `ids` comes with those of the scope.
  static Field ReadIds(const Field& entry, Members& members, std::string_view reference_key,
                       const std::vector<std::string_view>& keys, std::vector<std::string>& ids) {
    const std::optional<Field> reference = members.Take({reference_key});
    Members inner = reference ? Members(*reference) : members;
    Members& holder = reference ? inner : members;
    const std::optional<Field> name = holder.Take({keys.back(), "name", "id"});
    if (!name) entry.Fail("A ", keys.back(), " is required.");
    for (size_t index = 0; index + 1 < keys.size(); ++index) {
      const auto id = holder.Take({keys[index], absl::StripSuffix(keys[index], "Id")});
      if (id) ids[index] = id->Text();
    }
    if (reference && !inner.rest().empty()) inner.RefuseUnknown(inner.rest().front());

    std::string_view rest = name->Text();
    for (size_t index = keys.size(); index-- > 0 && !rest.empty();) {
      const size_t dot = index == 0 ? std::string_view::npos : rest.find_last_of(".:");
      ids[index] = rest.substr(dot + 1);
      rest = rest.substr(0, dot == std::string_view::npos ? 0 : dot);
    }
    for (size_t index = 0; index < keys.size(); ++index) {
      if (index > 0 && ids[index].empty()) name->Fail("A ", keys[index], " is required.");
      if (ids[index].find_first_of("/$") != std::string::npos)
        name->Fail("A ", keys[index], " cannot contain / or $.");
    }
    return entry.is_scalar() ? entry : *name;
  }

  void ReadDataset(const Field& entry, const Scope& scope) {
    Members members = MembersOf(entry);
    std::vector<std::string> ids = {scope.project, ""};
    const Field name = ReadIds(entry, members, "datasetReference", {"projectId", "datasetId"}, ids);
    Resource dataset = {.kind = Kind::kDataset,
                        .name = absl::StrCat(ProjectName(ids[0], name), "/datasets/", ids[1]),
                        .source = entry,
                        .name_source = name};
    ReadTables(members, {ids[0], ids[1]});
    for (const Field& member : members.rest())
      dataset.settings[CamelCase(member.key())] = ReadSetting(member);
    Add(std::move(dataset));
  }

  void ReadTables(Members& members, const Scope& scope) {
    for (const Field& entry : members.TakeItems("tables")) ReadTable(entry, scope, Kind::kTable);
    for (const Field& entry : members.TakeItems("views")) ReadTable(entry, scope, Kind::kView);
  }

  void ReadTable(const Field& entry, const Scope& scope, Kind kind) {
    Members members = MembersOf(entry);
    std::vector<std::string> ids = {scope.project, scope.parent, ""};
    const Field name =
        ReadIds(entry, members, "tableReference", {"projectId", "datasetId", "tableId"}, ids);
    Resource table = {
        .kind = kind,
        .name = absl::StrCat(ProjectName(ids[0], name), "/datasets/", ids[1], "/tables/", ids[2]),
        .source = entry,
        .name_source = name};
    Json& settings = table.settings;
    if (const std::optional<Field> metadata = members.Take({"metadata"})) {
      for (const Field& member : metadata->Members()) settings[member.key()] = ReadSetting(member);
    }
    if (const auto schema = members.Take({"schema", "schemaFile", "columns"})) {
      if (!schema->is_scalar()) {
        settings["schema"] = ReadSchema(*schema);
      } else if (const std::optional<std::string> bytes = files().Bytes(*schema)) {
        settings["schema"] =
            ReadSchema(ParseDocument(schema->Text(), DecodeText(schema->Text(), *bytes)));
      }
    }
    if (const std::optional<Field> rows = members.Take({"rows", "rowsFile", "data"})) {
      const std::optional<Field> load = members.Take({"load"});
      if (load && !load->is_map()) load->Fail("Expected the settings of a load job.");
      table.rows = ReadRows(*rows, settings.value("schema", Json()),
                            load ? ReadSetting(*load) : Json::object(), files());
    }
    ReadView(table, members);
    for (const Field& member : members.rest())
      settings[CamelCase(member.key())] = ReadSetting(member);
    Add(std::move(table));
  }

  // The query may be under view or materializedView, as in the API, or directly in the entry.
  void ReadView(Resource& table, Members& members) {
    const std::optional<Field> nested = members.Take({"view", "materializedView"});
    Members inner = nested ? Members(*nested) : members;
    Members& holder = nested ? inner : members;
    const std::optional<Field> query = holder.Take({"query", "queryFile"});
    if (!query) {
      if (nested || table.kind == Kind::kView) table.source.Fail("A view needs a query.");
      return;
    }
    if (table.rows) table.rows->source.Fail("A view cannot have rows.");
    table.kind = Kind::kView;
    const std::string key = nested ? CamelCase(nested->key()) : "view";
    Json& view = table.settings[key];
    view = {{"query", query->key() == "query" ? query->Text() : files().Text(*query)}};
    if (key == "view") {
      const std::optional<Field> legacy = holder.Take({"useLegacySql"});
      view["useLegacySql"] = legacy ? ReadSetting(*legacy) : Json(false);
    }
    if (!nested) return;
    for (const Field& member : inner.rest()) view[CamelCase(member.key())] = ReadSetting(member);
  }

  void Add(Resource resource) {
    resource.only_create = source_->only_create;
    const auto [place, added] = index_by_name_.emplace(resource.name, plan_.resources.size());
    if (added) return plan_.resources.push_back(std::move(resource));
    const Resource& first = plan_.resources[place->second];
    const bool adds_nothing = !resource.rows && resource.messages.empty() &&
                              (resource.settings.empty() || resource.settings == first.settings);
    if (first.source.file() != resource.source.file() && (resource.only_create || adds_nothing))
      return;
    if (resource.only_create && adds_nothing) return;
    resource.name_source.Fail(resource.name, " is already defined at ", first.source.file(), ":",
                              first.source.line(), ".");
  }

  const FileReader& read_file_;
  const Source* source_ = nullptr;
  Plan plan_;
  std::map<std::string, size_t> index_by_name_;
};

// Puts each view after those whose DATASET.TABLE its query mentions.
void SortViews(std::span<Resource> views) {
  const auto plain = [](std::string_view text) {
    return absl::AsciiStrToLower(absl::StrReplaceAll(text, {{"`", ""}, {"/tables/", "."}}));
  };
  std::vector<std::string> ids;
  for (const Resource& view : views)
    ids.push_back(plain(view.name.substr(view.name.find("/datasets/") + 10)));
  const auto mentions = [](const std::string& query, const std::string& id) {
    for (size_t at = query.find(id); at != std::string::npos; at = query.find(id, at + 1)) {
      const char next = query[at + id.size()];
      if (!absl::ascii_isalnum(next) && next != '_') return true;
    }
    return false;
  };

  std::vector<Resource> sorted;
  std::vector<bool> visited(views.size());
  const auto visit = [&](const auto& self, size_t index) -> void {
    visited[index] = true;
    const Json& settings = views[index].settings;
    const std::string query =
        plain(settings[settings.contains("view") ? "view" : "materializedView"].value(
            "query", std::string()));
    for (size_t other = 0; other < views.size(); ++other) {
      if (!visited[other] && mentions(query, ids[other])) self(self, other);
    }
    sorted.push_back(std::move(views[index]));
  };
  for (size_t index = 0; index < views.size(); ++index) {
    if (!visited[index]) visit(visit, index);
  }
  std::ranges::move(sorted, views.begin());
}

}  // namespace

absl::StatusOr<Plan> ReadPlan(const std::vector<Source>& sources, const std::string& project,
                              const FileReader& read_file) {
  try {
    PlanReader reader(read_file);
    for (const Source& source : sources) reader.Read(source, project);
    Plan plan = std::move(reader).Finish();
    std::ranges::stable_sort(plan.resources, {}, &Resource::kind);
    SortViews(std::ranges::equal_range(plan.resources, Kind::kView, {}, &Resource::kind));
    return plan;
  } catch (const Mistake& mistake) {
    return absl::InvalidArgumentError(mistake.what());
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("The config is malformed: ", error.what()));
  }
}

}  // namespace sluice::config
