#pragma once

#include <string>
#include <string_view>

#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "client/sluicectl/commands.h"
#include "client/sluicectl/terminal.h"

// What the commands share: JSON calls, names, files, and the tables that several of them print.
namespace sluice::ctl {

using Json = nlohmann::ordered_json;

Json Get(const Context& context, std::string_view path, Duration timeout = {});
std::string Serialize(const Json& body);
Json Post(const Context& context, std::string_view path, const Json& body);
// "?project=...", where the context has a scope.
std::string ScopeQuery(const Context& context);

// A field as text, and a field that is a list or a map. Protobuf's JSON leaves out what is empty.
std::string Text(const Json& object, const std::string& field, std::string_view absent = "");
const Json& Items(const Json& object, std::string_view field);
absl::Time TimeOf(const Json& object, const std::string& field);

// In ASCII, so that it too is safe on a terminal.
void PrintJson(const Json& value, int indent = 2);
// `json` for scripts, or else `sentence`.
void Report(const Context& context, std::string_view sentence, const Json& json = Json::object());

// The context's project; else the only one on the server; else `fallback`, if there is one.
std::string ProjectOf(const Context& context, std::string_view fallback = "");
// The full name of one of the "topics", "subscriptions" or "tables", from that or a short name.
std::string FullName(const Context& context, const std::string& collection, std::string_view name);

// "-" is standard input.
std::string ReadFile(const std::string& path);
// Removes the mark that starts some UTF-8 files, and refuses UTF-16.
void RemoveByteOrderMark(std::string& text, const std::string& path);

std::string DescribeClock(const Json& clock);
Table FaultTable(const Json& faults);
// Up to `limit` entries of PeekMessages, and their table.
Json PeekEntries(const Context& context, const std::string& subscription, int64_t limit);
Table PeekTable(const Json& entries, size_t max_cell_width);

}  // namespace sluice::ctl
