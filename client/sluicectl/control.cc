#include <filesystem>
#include <iostream>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include "client/sluicectl/api.h"

namespace sluice::ctl {
namespace {

std::string ActionsOf(const Json& fault) {
  std::vector<std::string> actions;
  if (fault.contains("latency")) actions.push_back("delay " + Text(fault, "latency"));
  for (const auto& [field, action] : {std::pair("loseReply", "lose the reply"),
                                      {"breakStream", "break the stream"},
                                      {"duplicate", "duplicate"},
                                      {"shuffle", "shuffle"}}) {
    if (fault.contains(field)) actions.emplace_back(action);
  }
  if (fault.contains("code")) actions.push_back(Text(fault, "code"));
  return absl::StrJoin(actions, ", ");
}

std::string IdOf(const std::string& project) {
  return std::string(absl::StripPrefix(project, "projects/"));
}

}  // namespace

void Apply(const Context& context, const std::string& file) {
  Json request = {{"content", absl::Base64Escape(ReadFile(file))},
                  {"fileName", file == "-" ? "standard input" : file},
                  {"files", Json::object()},
                  {"projectId", context.project}};
  Json response = Post(context, "/sluice/v1/config:apply", request);
  // The server opens no file: it asks for those that the config refers to.
  while (response.contains("missingFiles")) {
    for (const Json& missing : response["missingFiles"]) {
      const std::string name = missing;
      if (request["files"].contains(name)) throw UsageError("The server did not take " + name);
      const std::filesystem::path folder = std::filesystem::path(file).parent_path();
      request["files"][name] = absl::Base64Escape(ReadFile((folder.empty() ? "." : folder) / name));
    }
    response = Post(context, "/sluice/v1/config:apply", request);
  }
  if (context.json) return PrintJson(response);
  Table table({"RESULT", "RESOURCE"});
  for (const char* result : {"created", "updated", "unchanged"}) {
    for (const Json& name : Items(response, result)) table.Add({result, name.get<std::string>()});
  }
  table.empty() ? PrintLine("The file names no resource.") : table.Print();
}

void Export(const Context& context) {
  const std::string scope = ScopeQuery(context);
  const std::string format = context.json ? (scope.empty() ? "?json=true" : "&json=true") : "";
  const std::string content =
      Text(Get(context, "/sluice/v1/config:export" + scope + format), "content");
  if (!isatty(STDOUT_FILENO)) {
    std::cout << content;
    return;
  }
  for (const std::string_view line : absl::StrSplit(absl::StripSuffix(content, "\n"), '\n')) {
    PrintLine(line);
  }
}

std::string DescribeClock(const Json& clock) {
  return (clock.contains("frozen") ? "frozen at " : "running, at ") + Text(clock, "now");
}

void ShowClock(const Context& context) {
  const Json clock = Get(context, "/sluice/v1/clock");
  Report(context, "The clock is " + DescribeClock(clock),
         {{"now", Text(clock, "now")}, {"frozen", clock.contains("frozen")}});
}

Table FaultTable(const Json& faults) {
  Table table({"FAULT", "METHOD", "RESOURCE", "ACTION", "SKIP", "CHANCE", "FIRED"});
  for (const Json& fault : faults) {
    table.Add({Text(fault, "id"), Text(fault, "method", "any"), Text(fault, "resource", "any"),
               ActionsOf(fault), Text(fault, "skip", "0"), Text(fault, "probability", "1"),
               Text(fault, "fired", "0") +
                   (fault.contains("count") ? " of " + Text(fault, "count") : "")});
  }
  return table;
}

void AddFault(const Context& context, client::Fault fault) {
  if (fault.resource.empty() && !context.scope.empty()) {
    fault.resource = "projects/" + context.scope;
  }
  absl::AsciiStrToUpper(&fault.code);
  const std::string id = context.server.AddFault(fault);
  Report(context, "Added fault rule " + id, {{"id", id}});
}

void ListFaults(const Context& context) {
  const Json faults = Items(Get(context, "/sluice/v1/faults" + ScopeQuery(context)), "faults");
  if (context.json) return PrintJson({{"faults", faults}});
  faults.empty() ? PrintLine("There are no fault rules.") : FaultTable(faults).Print();
}

void ClearFaults(const Context& context, const std::vector<std::string>& ids) {
  if (ids.empty()) context.server.ClearFaults(context.scope);
  for (const std::string& id : ids) context.server.RemoveFault(id);
  Report(context, "Cleared.");
}

void Wait(const Context& context, const std::string& name, std::optional<int64_t> rows,
          Duration timeout) {
  if (rows) {
    const std::string table = FullName(context, "tables", name);
    const int64_t found = context.server.WaitForRows(table, *rows, timeout);
    return Report(context, absl::StrCat(table, " has ", Counted(found, "row")), {{"rows", found}});
  }
  if (absl::StrContains(name, "/tables/")) throw UsageError("A wait for a table needs --rows.");
  const std::string subscription = FullName(context, "subscriptions", name);
  context.server.WaitUntilDrained(subscription, timeout);
  Report(context, subscription + " has drained");
}

void Reset(const Context& context, const std::string& project, bool all) {
  const std::string id = project.empty() ? context.project : IdOf(project);
  if (all) {
    context.server.ResetAll();
  } else if (id.empty()) {
    throw UsageError("Name the project to reset, or give --all.");
  } else {
    context.server.Reset(id);
  }
  Report(context, all ? "Reset every project" : "Reset project " + id);
}

void Extract(const Context& context, const std::string& project) {
  const std::string id = project.empty() ? ProjectOf(context) : IdOf(project);
  context.server.Extract(id);
  Report(context, "Emptied the streaming buffers of project " + id);
}

void SaveCheckpoint(const Context& context, const std::string& name) {
  const std::string project = ProjectOf(context);
  context.server.SaveCheckpoint(project, name);
  Report(context, absl::StrCat("Saved project ", project, " as ", name));
}

void RestoreCheckpoint(const Context& context, const std::string& name) {
  const std::string project = ProjectOf(context);
  context.server.RestoreCheckpoint(project, name);
  Report(context, absl::StrCat("Restored project ", project, " to ", name));
}

void DeleteCheckpoint(const Context& context, const std::string& name) {
  context.server.DeleteCheckpoint(ProjectOf(context), name);
  Report(context, "Deleted checkpoint " + name);
}

void ListCheckpoints(const Context& context) {
  const std::string path = "/sluice/v1/projects/" + client::Escape(ProjectOf(context));
  const Json checkpoints = Items(Get(context, path + "/checkpoints"), "checkpoints");
  if (context.json) return PrintJson({{"checkpoints", checkpoints}});
  Table table({"CHECKPOINT", "SAVED"});
  for (const Json& checkpoint : checkpoints) {
    const std::string name = Text(checkpoint, "name");
    table.Add({name.substr(name.rfind('/') + 1), Text(checkpoint, "createTime")});
  }
  table.empty() ? PrintLine("There are no checkpoints.") : table.Print();
}

}  // namespace sluice::ctl
