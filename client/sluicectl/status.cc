#include <absl/strings/str_cat.h>

#include "client/sluicectl/api.h"

namespace sluice::ctl {
namespace {

constexpr int64_t kDumpedMessages = 100;
constexpr size_t kDumpedWidth = 300;

void PrintSection(const Table& table, std::string_view indent = "") {
  if (table.empty()) return;
  PrintLine("");
  table.Print(indent);
}

std::string NameOf(const Json& subscription) { return Text(subscription.at("settings"), "name"); }

// What is deleted in the middle of a dump must not spoil the rest of it.
template <typename Function>
void UnlessGone(Function function) {
  try {
    function();
  } catch (const client::Error& error) {
    if (error.code() != "NOT_FOUND" && error.code() != "FAILED_PRECONDITION") throw;
  }
}

void AddDetails(const Context& context, Json& status) {
  for (Json& subscription : status["subscriptions"]) {
    UnlessGone([&] {
      const Json messages = PeekEntries(context, NameOf(subscription), kDumpedMessages);
      subscription["messages"] = messages;
    });
  }
  for (Json& table : status["tables"]) {
    UnlessGone([&] { table = Get(context, "/sluice/v1/" + client::Escape(Text(table, "name"))); });
  }
}

void PrintSummary(const Context& context, const Json& status) {
  PrintLine(absl::StrCat("Sluice ", Text(status, "version"), " at ", context.server.address(),
                         ". The clock is ", DescribeClock(status["clock"]), "."));
  Table failures({"RESOURCE", "LATEST FAILURE"});
  Table topics({"TOPIC", "PUBLISHED"});
  for (const Json& topic : status["topics"]) {
    topics.Add({Text(topic, "name"), Text(topic, "published", "0")});
    if (topic.contains("lastError")) failures.Add({Text(topic, "name"), Text(topic, "lastError")});
  }
  Table subscriptions({"SUBSCRIPTION", "BACKLOG", "LEASED", "OLDEST", "DELIVERED", "ACKED",
                       "DEAD-LETTERED", "CONSUMERS"});
  for (const Json& entry : status["subscriptions"]) {
    const absl::Duration age =
        TimeOf(status["clock"], "now") - TimeOf(entry, "oldestUnackedPublishTime");
    subscriptions.Add({NameOf(entry), Text(entry, "backlog", "0"), Text(entry, "leased", "0"),
                       age == absl::InfiniteDuration()
                           ? "-"
                           : absl::FormatDuration(absl::Trunc(age, absl::Seconds(1))),
                       Text(entry, "delivered", "0"), Text(entry, "acked", "0"),
                       Text(entry, "deadLettered", "0"), Text(entry, "consumers", "0")});
    if (entry.contains("lastError")) failures.Add({NameOf(entry), Text(entry, "lastError")});
  }
  Table tables({"TABLE", "ROWS", "IN BUFFER"});
  for (const Json& table : status["tables"]) {
    tables.Add({Text(table, "name"), Text(table, "rows", "0"), Text(table, "bufferRows", "0")});
  }
  if (topics.empty() && subscriptions.empty() && tables.empty()) {
    PrintLine("There are no topics, subscriptions or tables.");
  }
  for (const Table* table : {&topics, &subscriptions, &failures, &tables}) PrintSection(*table);
  PrintSection(FaultTable(status["faults"]));
}

void PrintDetails(const Json& status) {
  for (const Json& subscription : status["subscriptions"]) {
    PrintLine("");
    PrintLine(NameOf(subscription));
    for (const auto& [field, value] : subscription["settings"].items()) {
      if (field != "name") {
        PrintLine(absl::StrCat("  ", field, ": ", Text(subscription["settings"], field)));
      }
    }
    PrintSection(PeekTable(Items(subscription, "messages"), kDumpedWidth), "  ");
  }
  for (const Json& table : status["tables"]) {
    Table streams({"STREAM", "TYPE", "OFFSET", "VISIBLE ROWS", "FINALIZED"});
    for (const Json& stream : Items(table, "streams")) {
      const std::string name = Text(stream, "name");
      streams.Add({name.substr(name.rfind('/') + 1), Text(stream, "type"),
                   Text(stream, "offset", "0"), Text(stream, "visibleRows", "0"),
                   Text(stream, "finalized", "false")});
    }
    Table partitions({"PARTITION", "ROWS"});
    for (const Json& partition : Items(table, "partitions")) {
      partitions.Add({Text(partition, "id", "-"), Text(partition, "rows", "0")});
    }
    if (streams.empty() && partitions.empty()) continue;
    PrintLine("");
    PrintLine(Text(table, "name"));
    PrintSection(streams, "  ");
    PrintSection(partitions, "  ");
  }
}

}  // namespace

void ShowStatus(const Context& context, bool dump) {
  Json status = Get(context, "/sluice/v1/status" + ScopeQuery(context));
  for (const char* list : {"topics", "subscriptions", "tables"}) {
    if (!status.contains(list)) status[list] = Json::array();
  }
  const Json faults = Items(Get(context, "/sluice/v1/faults" + ScopeQuery(context)), "faults");
  status["faults"] = faults;
  status["clock"] = Get(context, "/sluice/v1/clock");
  if (dump) AddDetails(context, status);
  if (context.json) return PrintJson(status);
  PrintSummary(context, status);
  if (dump) PrintDetails(status);
}

}  // namespace sluice::ctl
