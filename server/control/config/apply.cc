#include "server/control/config/apply.h"

#include <ranges>

#include "server/common/log.h"
#include "server/control/config/api.h"

namespace sluice::config {
namespace {

using storage::Key;

// key := "cu" step:be64      value := [name, its settings before the step or null] as JSON
// Each is written before its step, and all are deleted when the last step is done.
Key UndoNotes() { return Key::Meta("cu"); }

struct Step {
  const Resource& resource;
  Json before;  // Null for a resource to be created.
};

// Copies what defines resources, and none of their messages or rows.
absl::Status CopyDefinitions(storage::Store& from, storage::Store& to) {
  // The clock, schemas, topics, subscriptions, datasets, tables and routines.
  constexpr std::string_view kTags[] = {"cc", "pR", "pt", "ps", "bd", "bt", "bf"};
  const std::shared_ptr<const storage::Reader> snapshot = from.Snapshot();
  storage::Batch batch;
  for (const std::string_view tag : kTags) {
    RETURN_IF_ERROR(snapshot->ForEach(Key::Meta(tag).All(), [&](auto key, auto value) {
      batch.Put(key, std::string(value));
      return absl::OkStatus();
    }));
  }
  ASSIGN_OR_RETURN(const uint64_t unused_id, from.NewId());
  RETURN_IF_ERROR(to.NewIds(unused_id).status());
  return to.Write(batch);
}

absl::Status Take(const Step& step, const Api& api) {
  const Resource& resource = step.resource;
  return Blame(resource, step.before.is_null()
                             ? api.Create(resource.name, resource.settings)
                             : api.Replace(resource.name, resource.settings, step.before));
}

absl::Status AddRows(const Step& step, const Api& api) {
  const Resource& table = step.resource;
  if (!step.before.is_null() || !table.rows) return absl::OkStatus();
  return Blame(*table.rows, api.AddRows(table.name, *table.rows));
}

absl::Status Publish(const Step& step, const Api& api) {
  const Resource& topic = step.resource;
  return step.before.is_null() ? api.Publish(topic.name, topic.messages) : absl::OkStatus();
}

// Gives the steps that change something. A topic is filled before it has subscriptions, so the
// copy pushes and exports nothing.
absl::StatusOr<std::vector<Step>> Rehearse(const Plan& plan, const Target& target,
                                           Outcome& outcome) {
  ASSIGN_OR_RETURN(const auto store, storage::Store::Open({.in_memory = true}));
  RETURN_IF_ERROR(CopyDefinitions(target.store, *store));
  ASSIGN_OR_RETURN(const auto table, target.open_copy(*store));
  const Api api(*table);
  std::vector<Step> steps;
  for (const Resource& resource : plan.resources) {
    absl::StatusOr<Json> before = api.Read(resource.name);
    if (!before.ok())
      return InvalidArgument(resource.name_source.Describe(before.status().message()));
    Step step = {resource, *std::move(before)};
    if (step.before.is_null() || !resource.only_create) RETURN_IF_ERROR(Take(step, api));
    RETURN_IF_ERROR(AddRows(step, api));
    RETURN_IF_ERROR(Publish(step, api));
    ASSIGN_OR_RETURN(const Json after, api.Read(resource.name));
    if (after == step.before) {
      outcome.unchanged.push_back(resource.name);
    } else {
      (step.before.is_null() ? outcome.created : outcome.updated).push_back(resource.name);
      steps.push_back(std::move(step));
    }
  }
  return steps;
}

absl::Status DropNotes(storage::Store& store, storage::KeyRange notes) {
  storage::Batch batch;
  batch.DeleteRange(std::move(notes));
  return store.Write(batch);
}

absl::Status Perform(const std::vector<Step>& steps, const Target& target) {
  const Api api(target.table);
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    const Key note = UndoNotes().Number(index);
    RETURN_IF_ERROR(target.store.Put(note, Json::array({step.resource.name, step.before}).dump()));
    if (absl::Status taken = Take(step, api); !taken.ok()) {
      // Another client has made it since the rehearsal, so it is not to be deleted.
      if (absl::IsAlreadyExists(taken)) RETURN_IF_ERROR(DropNotes(target.store, note.All()));
      return taken;
    }
    RETURN_IF_ERROR(AddRows(step, api));
  }
  for (const Step& step : steps) RETURN_IF_ERROR(Publish(step, api));
  return steps.empty() ? absl::OkStatus() : DropNotes(target.store, UndoNotes().All());
}

absl::Status Restore(const Api& api, const std::string& name, const Json& settings) {
  ASSIGN_OR_RETURN(const Json current, api.Read(name));
  if (current.is_null()) return absl::OkStatus();
  return settings.is_null() ? api.Delete(name) : api.Replace(name, settings, current);
}

}  // namespace

absl::StatusOr<Outcome> Apply(const Plan& plan, const Target& target) {
  Outcome outcome;
  RETURN_IF_ERROR(UndoUnfinished(target));
  ASSIGN_OR_RETURN(const std::vector<Step> steps, Rehearse(plan, target, outcome));
  absl::Status performed = Perform(steps, target);
  if (performed.ok()) return outcome;
  RETURN_IF_ERROR(UndoUnfinished(target));
  return performed;
}

absl::Status UndoUnfinished(const Target& target) {
  std::vector<Json> notes;
  RETURN_IF_ERROR(target.store.ForEach(UndoNotes().All(), [&](auto, std::string_view value) {
    notes.push_back(Json::parse(value));
    return absl::OkStatus();
  }));
  if (notes.empty()) return absl::OkStatus();
  log::Warning("Undoing a config that was only partly applied");
  const Api api(target.table);
  for (const Json& note : std::views::reverse(notes)) {
    const std::string name = note[0];
    absl::Status restored = Restore(api, name, note[1]);
    if (absl::IsUnavailable(restored)) return restored;
    if (!restored.ok()) log::Warning(absl::StrCat(name, " stays as it is: ", restored.message()));
  }
  return DropNotes(target.store, UndoNotes().All());
}

}  // namespace sluice::config
