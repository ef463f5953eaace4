#include "client/sluicectl/api.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

namespace sluice::ctl {
namespace {

std::vector<std::string> NamesIn(const Json& status, const std::string& collection) {
  std::vector<std::string> names;
  for (const Json& resource : Items(status, collection)) {
    names.push_back(Text(resource.contains("settings") ? resource["settings"] : resource, "name"));
  }
  return names;
}

}  // namespace

Json Get(const Context& context, std::string_view path, Duration timeout) {
  return Json::parse(context.server.Call("GET", path, "", timeout));
}

std::string Serialize(const Json& body) {
  try {
    return body.dump();
  } catch (const Json::type_error&) {
    throw UsageError("Only a message's data can be other than UTF-8.");
  }
}

Json Post(const Context& context, std::string_view path, const Json& body) {
  return Json::parse(context.server.Call("POST", path, Serialize(body)));
}

std::string ScopeQuery(const Context& context) {
  return context.scope.empty() ? "" : "?project=projects/" + client::Escape(context.scope);
}

std::string Text(const Json& object, const std::string& field, std::string_view absent) {
  const auto found = object.find(field);
  if (found == object.end()) return std::string(absent);
  return found->is_string() ? found->get<std::string>() : found->dump();
}

const Json& Items(const Json& object, std::string_view field) {
  static const Json none = Json::array();
  const auto found = object.find(std::string(field));
  return found == object.end() ? none : *found;
}

absl::Time TimeOf(const Json& object, const std::string& field) {
  absl::Time time;
  return absl::ParseTime(absl::RFC3339_full, Text(object, field), &time, nullptr)
             ? time
             : absl::InfinitePast();
}

void PrintJson(const Json& value, int indent) {
  std::cout << value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)
            << '\n';
}

void Report(const Context& context, std::string_view sentence, const Json& json) {
  context.json ? PrintJson(json) : PrintLine(sentence);
}

std::string ProjectOf(const Context& context, std::string_view fallback) {
  if (!context.project.empty()) return context.project;
  const Json status = Get(context, "/sluice/v1/status");
  const std::vector<std::string> projects = Items(status, "projectIds");
  if (projects.size() == 1) return projects.front();
  if (!fallback.empty()) return std::string(fallback);
  throw UsageError(absl::StrCat("Name a project with --project",
                                projects.empty() ? "" : ": the server has ",
                                absl::StrJoin(projects, ", "), "."));
}

std::string FullName(const Context& context, const std::string& collection, std::string_view name) {
  const std::string_view noun = absl::StripSuffix(collection, "s");
  if (name.starts_with("projects/")) {
    if (absl::StrContains(name, "/" + collection + "/")) return std::string(name);
    throw UsageError(absl::StrCat("'", name, "' is not the name of a ", noun, "."));
  }
  std::string project = context.project;
  std::string ending = absl::StrCat("/", collection, "/", name);
  if (collection == "tables") {
    const size_t table = name.rfind('.');
    if (table == 0 || table == std::string_view::npos) {
      throw UsageError(absl::StrCat("'", name, "' is not a table: write [PROJECT.]DATASET.TABLE."));
    }
    const size_t dataset = name.find_last_of(".:", table - 1) + 1;
    if (dataset > 0) project = name.substr(0, dataset - 1);
    ending = absl::StrCat("/datasets/", name.substr(dataset, table - dataset), "/tables/",
                          name.substr(table + 1));
  }
  if (!project.empty()) return absl::StrCat("projects/", project, ending);

  std::vector<std::string> found = NamesIn(Get(context, "/sluice/v1/status"), collection);
  std::erase_if(found, [&](const std::string& full) { return !full.ends_with(ending); });
  if (found.size() == 1) return found.front();
  if (found.empty()) {
    throw client::Error("NOT_FOUND", absl::StrCat("No project has a ", noun, " '", name, "'."));
  }
  throw UsageError(absl::StrCat("'", name, "' could be any of ", absl::StrJoin(found, ", "),
                                ": give the full name or --project."));
}

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  if (path == "-") {
    text << std::cin.rdbuf();
    return std::move(text).str();
  }
  if (std::filesystem::is_directory(path)) throw UsageError(path + " is a folder.");
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw UsageError(absl::StrCat("Cannot read ", path, ": ", std::strerror(errno), "."));
  text << file.rdbuf();
  return std::move(text).str();
}

void RemoveByteOrderMark(std::string& text, const std::string& path) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw UsageError((path == "-" ? "The input" : path) + " is UTF-16: save it as UTF-8.");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
}

}  // namespace sluice::ctl
