#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "client/sluicectl/api.h"

namespace sluice::ctl {
namespace {

using client::Escape;

constexpr size_t kMessagesPerRequest = 1000;
constexpr size_t kBytesPerRequest = 4 << 20;
constexpr size_t kLargestMessage = 10'000'000;
constexpr size_t kPreviewWidth = 80;

std::string DataOf(const Json& message) {
  std::string data;
  return absl::Base64Unescape(Text(message, "data"), &data) ? data : "";
}

// The ordering key and the attributes.
std::string LabelsOf(const Json& message) {
  std::vector<std::string> labels;
  for (const auto& [key, value] : Items(message, "attributes").items()) {
    labels.push_back(absl::StrCat(key, "=", value.get<std::string>()));
  }
  std::ranges::sort(labels);
  if (message.contains("orderingKey")) labels.push_back("key:" + Text(message, "orderingKey"));
  return absl::StrJoin(labels, " ");
}

std::string Describe(const Json& message) {
  const std::string labels = LabelsOf(message);
  return absl::StrCat(
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", TimeOf(message, "publishTime"), absl::UTCTimeZone()),
      "  ", Text(message, "messageId", "-"), "  ", labels.empty() ? "" : "[" + labels + "]  ",
      DataOf(message));
}

std::string StateOf(const Json& outcome) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(Text(outcome, "state")), {{"_", " "}});
}

// Gathers messages into requests.
class Publisher {
 public:
  Publisher(const Context& context, const PublishOptions& options)
      : context_(context),
        keeps_ids_(context.json || !options.messages.empty()),
        shows_progress_(options.progress || (options.messages.empty() && isatty(STDERR_FILENO))) {
    Json fields = Json::object();
    for (const std::string& attribute : options.attributes) {
      const size_t sign = attribute.find('=');
      if (sign == std::string::npos) {
        throw UsageError("The attribute '" + attribute + "' is not KEY=VALUE.");
      }
      fields["attributes"][attribute.substr(0, sign)] = attribute.substr(sign + 1);
    }
    if (!options.ordering_key.empty()) fields["orderingKey"] = options.ordering_key;
    fields["data"] = "";
    before_data_ = absl::StripSuffix(Serialize(fields), kAfterData);
    topic_ = FullName(context, "topics", options.topic);
  }

  int64_t published() const { return published_; }

  void Add(std::string_view data) {
    if (batched_ == kMessagesPerRequest || batch_.size() + data.size() > kBytesPerRequest) Flush();
    absl::StrAppend(&batch_, batched_++ == 0 ? "" : ",", before_data_, absl::Base64Escape(data),
                    kAfterData);
  }

  void Flush() {
    if (std::exchange(batched_, 0) == 0) return;
    const std::string body = absl::StrCat(R"({"messages":[)", std::exchange(batch_, ""), "]}");
    const Json response =
        Json::parse(context_.server.Call("POST", "/v1/" + Escape(topic_) + ":publish", body));
    for (const Json& id : Items(response, "messageIds")) {
      ++published_;
      if (keeps_ids_) ids_.push_back(id);
    }
    if (!shows_progress_ || absl::Now() < next_progress_) return;
    next_progress_ = absl::Now() + absl::Milliseconds(100);
    std::cerr << Counted(published_, "message") << " so far"
              << (isatty(STDERR_FILENO) ? '\r' : '\n');
  }

  void Finish() {
    Flush();
    if (context_.json) return PrintJson({{"messageIds", ids_}});
    if (!keeps_ids_) {
      return PrintLine(absl::StrCat("Published ", Counted(published_, "message"), " to ", topic_));
    }
    for (const Json& id : ids_) PrintLine(id.get<std::string>());
  }

 private:
  static constexpr std::string_view kAfterData = R"("})";

  const Context& context_;
  const bool keeps_ids_;
  const bool shows_progress_;
  std::string topic_;
  std::string before_data_;  // The JSON that every message starts with.
  std::string batch_;
  size_t batched_ = 0;
  int64_t published_ = 0;
  Json ids_ = Json::array();
  absl::Time next_progress_ = absl::InfinitePast();
};

// Publishes each line that is not empty, without waiting for more where the input is slow.
void PublishLines(const std::string& path, Publisher& publisher) {
  const auto unreadable = [&path] {
    return UsageError(absl::StrCat("Cannot read ", path, ": ", std::strerror(errno), "."));
  };
  const int input = path == "-" ? STDIN_FILENO : open(path.c_str(), O_RDONLY);
  if (input < 0) throw unreadable();
  std::string line;
  bool first = true;
  const auto end_line = [&] {
    if (std::exchange(first, false)) RemoveByteOrderMark(line, path);
    if (!line.empty()) publisher.Add(line);
    line.clear();
  };
  std::string chunk(1 << 20, '\0');
  while (const ssize_t size = read(input, chunk.data(), chunk.size())) {
    if (size < 0) throw unreadable();
    bool follows_a_break = false;
    for (const std::string_view part :
         absl::StrSplit(std::string_view(chunk.data(), size), absl::ByAnyChar("\r\n"))) {
      if (std::exchange(follows_a_break, true)) end_line();
      line += part;
    }
    if (line.size() > kLargestMessage) throw UsageError("A line is longer than a message's 10 MB.");
    if (pollfd more = {input, POLLIN}; poll(&more, 1, 0) == 0) publisher.Flush();
  }
  end_line();
}

Json TracesOn(const Context& context, const std::string& topic, const std::string& query) {
  const Json response = Get(context, "/sluice/v1/" + Escape(topic) + ":trace?" + query);
  if (response.contains("more")) PrintNote("Older messages of " + topic + " match too.");
  Json traces = Items(response, "traces");
  for (Json& trace : traces) trace["topic"] = topic;
  return traces;
}

void PrintTrace(const Json& trace) {
  PrintLine(Text(trace, "topic") + "  " +
            Printable(Describe(trace.at("message")), 3 * kPreviewWidth));
  Table outcomes({"SUBSCRIPTION", "OUTCOME", "ATTEMPTS", "DETAIL"});
  for (const Json& outcome : Items(trace, "outcomes")) {
    outcomes.Add({Text(outcome, "subscription"), StateOf(outcome),
                  Text(outcome, "deliveryAttempts", "-"), Text(outcome, "detail")});
  }
  if (outcomes.empty()) {
    PrintLine("  " + Text(trace, "detail", "The topic has no subscription."));
  } else {
    outcomes.Print("  ");
  }
}

}  // namespace

void Publish(const Context& context, const PublishOptions& options) {
  Publisher publisher(context, options);
  const std::string path = options.file.empty() ? "-" : options.file;
  try {
    if (!options.messages.empty() && options.messages != std::vector<std::string>{"-"}) {
      for (const std::string& message : options.messages) publisher.Add(message);
    } else if (options.whole) {
      publisher.Add(ReadFile(path));
    } else {
      PublishLines(path, publisher);
    }
    publisher.Finish();
  } catch (const std::exception&) {
    if (publisher.published() > 0) {
      PrintNote("Published the first " + Counted(publisher.published(), "message") + ".");
    }
    throw;
  }
}

void Tail(const Context& context, const TailOptions& options) {
  const std::string path =
      "/sluice/v1/" + Escape(FullName(context, "topics", options.topic)) + ":tail";
  const absl::Time deadline =
      options.timeout ? absl::Now() + absl::FromChrono(*options.timeout) : absl::InfiniteFuture();
  int64_t printed = 0;
  Json page = Get(context, absl::StrCat(path, "?maxMessages=", std::max(options.last, 1)));
  if (options.last == 0) page.erase("messages");
  while (true) {
    if (page.contains("missed")) PrintNote(Text(page, "missed") + " messages went by unseen.");
    for (const Json& message : Items(page, "messages")) {
      context.json ? PrintJson(message, -1) : PrintLine(Describe(message));
      if (++printed == options.count) return;
    }
    if (!std::cout.flush() || !options.follow) return;
    const absl::Duration left = deadline - absl::Now();
    if (left < absl::Milliseconds(1)) break;
    try {
      page = Get(context, path + "?maxMessages=1000&cursor=" + Escape(Text(page, "cursor")),
                 options.timeout ? absl::ToChronoMicroseconds(left) : Duration());
    } catch (const client::Error& error) {
      if (error.code() != "DEADLINE_EXCEEDED") throw;
      break;
    }
  }
  if (!options.count) return;
  throw client::Error(
      "DEADLINE_EXCEEDED",
      absl::StrCat("Only ", printed, " of ", Counted(*options.count, "message"), " came."));
}

Json PeekEntries(const Context& context, const std::string& subscription, int64_t limit) {
  Json entries = Json::array();
  std::string token;
  do {
    const int64_t wanted = std::min<int64_t>(limit - std::ssize(entries), kMessagesPerRequest);
    const Json page =
        Get(context, absl::StrCat("/sluice/v1/", Escape(subscription), ":peek?pageSize=", wanted,
                                  "&pageToken=", Escape(token)));
    for (const Json& entry : Items(page, "messages")) entries.push_back(entry);
    token = Text(page, "nextPageToken");
  } while (!token.empty() && std::ssize(entries) < limit);
  return entries;
}

Table PeekTable(const Json& entries, size_t max_cell_width) {
  Table table({"ID", "PUBLISHED", "STATE", "ATTEMPTS", "ATTRIBUTES", "DATA"}, max_cell_width);
  for (const Json& entry : entries) {
    const Json& message = entry.at("message");
    const Json& outcome = entry.at("outcome");
    table.Add({Text(message, "messageId"), Text(message, "publishTime"), StateOf(outcome),
               Text(outcome, "deliveryAttempts", "-"), LabelsOf(message), DataOf(message)});
  }
  return table;
}

void Peek(const Context& context, const std::string& subscription, int64_t limit) {
  const Json entries =
      PeekEntries(context, FullName(context, "subscriptions", subscription), limit);
  if (context.json) return PrintJson({{"messages", entries}});
  entries.empty() ? PrintLine("The backlog is empty.") : PeekTable(entries, kPreviewWidth).Print();
}

void Trace(const Context& context, const TraceOptions& options) {
  std::vector<std::string> topics = options.arguments;
  std::string wanted = options.attribute;
  if (wanted.empty() && !topics.empty()) {
    wanted = topics.back();
    topics.pop_back();
  }
  if (wanted.empty() || topics.size() > 1) {
    throw UsageError("Give one message id or attribute, after the topic if you name one.");
  }
  const bool by_attribute = !options.attribute.empty() || absl::StrContains(wanted, '=');
  if (topics.empty()) {
    const Json status = Get(context, "/sluice/v1/status" + ScopeQuery(context));
    for (const Json& topic : Items(status, "topics")) topics.push_back(Text(topic, "name"));
  }
  const std::string query = (by_attribute ? "attribute=" : "messageId=") + Escape(wanted);
  Json traces = Json::array();
  for (const std::string& topic : topics) {
    for (const Json& trace : TracesOn(context, FullName(context, "topics", topic), query)) {
      traces.push_back(trace);
    }
  }
  if (traces.empty()) {
    throw client::Error("NOT_FOUND",
                        absl::StrCat("No recent or unacknowledged message has the ",
                                     by_attribute ? "attribute " : "id ", wanted, "."));
  }
  if (context.json) return PrintJson({{"traces", traces}});
  for (const Json& trace : traces) {
    if (&trace != &traces.front()) PrintLine("");
    PrintTrace(trace);
  }
}

}  // namespace sluice::ctl
