#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "sluice/client.h"

// What each command does, once its arguments are parsed. A failure is an exception.
namespace sluice::ctl {

using Duration = client::Client::Duration;

// A mistake in the command line, or in a file that it names.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What every command is given.
struct Context {
  client::Client server;
  std::string scope;    // The id given as --project, which narrows a listing.
  std::string project;  // That, or else the one that Google's tools are set to use.
  bool json = false;
};

// status.cc
void ShowStatus(const Context& context, bool dump);

// messages.cc
struct PublishOptions {
  std::string topic;
  std::vector<std::string> messages;
  std::vector<std::string> attributes;  // KEY=VALUE
  std::string ordering_key;
  std::string file;
  bool whole = false;
  bool progress = false;
};
struct TailOptions {
  std::string topic;
  int last = 10;
  bool follow = true;
  std::optional<int64_t> count;
  std::optional<Duration> timeout;
};
struct TraceOptions {
  std::vector<std::string> arguments;  // [TOPIC] ID or KEY=VALUE
  std::string attribute;
};
void Publish(const Context& context, const PublishOptions& options);
void Tail(const Context& context, const TailOptions& options);
void Peek(const Context& context, const std::string& subscription, int64_t limit);
void Trace(const Context& context, const TraceOptions& options);

// query.cc
struct QueryOptions {
  std::string sql;
  std::string file;
  std::string dataset;
  std::optional<int64_t> max_rows;
};
void Query(const Context& context, const QueryOptions& options);

// environment.cc
void PrintEnvironment(const Context& context, const std::string& format);

// control.cc
void Apply(const Context& context, const std::string& file);
void Export(const Context& context);
void ShowClock(const Context& context);
void AddFault(const Context& context, client::Fault fault);
void ListFaults(const Context& context);
void ClearFaults(const Context& context, const std::vector<std::string>& ids);
void Wait(const Context& context, const std::string& name, std::optional<int64_t> rows,
          Duration timeout);
// An empty `project` is the context's.
void Reset(const Context& context, const std::string& project, bool all);
void Extract(const Context& context, const std::string& project);
void SaveCheckpoint(const Context& context, const std::string& name);
void RestoreCheckpoint(const Context& context, const std::string& name);
void DeleteCheckpoint(const Context& context, const std::string& name);
void ListCheckpoints(const Context& context);

}  // namespace sluice::ctl
