#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/str_cat.h>

// What every workload shares. A workload sets up its own resources, measures, checks each result
// and throws if one is wrong.
namespace sluice::bench {

// What a workload sends. Each reads the fields that apply to it.
struct Shape {
  size_t size = 256;  // Of a message's data.
  int batch = 100;    // Messages in a publish.
  int keys = 0;       // Ordering keys; a batch has one.
  int subscriptions = 1;
  int connections = 1;  // That publish.
  int columns = 10;
  int depth = 0;  // How many records enclose the columns.
  int partitions = 100;
};

struct Options {
  int grpc_port = 0;
  int rest_port = 0;
  int64_t count = 0;   // Messages or rows to send at most.
  double seconds = 0;  // Sending stops after this long, even below `count`.
  Shape shape;
  bool stores = true;            // False for the do-nothing server, which has nothing to read back.
  std::vector<int> server_pids;  // The first is the one that was started.
  std::string data_dir;
};

using Figures = std::map<std::string, double>;
using Workloads = std::map<std::string, std::function<Figures(const Options&)>>;

// The workload that calls `run` with the options and `argument`.
auto With(auto run, auto argument) {
  return [=](const Options& options) { return run(options, argument); };
}

Workloads PubSubWorkloads();
Workloads BigQueryWorkloads();

inline constexpr std::string_view kProject = "projects/bench";

template <typename... Parts>
void Check(bool holds, const Parts&... complaint) {
  if (!holds) [[unlikely]]
    throw std::runtime_error(absl::StrCat(complaint...));
}

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// The bounds of a sending loop. Its time runs from construction.
class Budget {
 public:
  explicit Budget(int64_t count, double seconds = 600) : count_(count), seconds_(seconds) {}
  explicit Budget(const Options& options) : Budget(options.count, options.seconds) {}

  bool Allows(int64_t sent) const { return sent < count_ && (sent == 0 || elapsed() < seconds_); }
  double elapsed() const { return watch_.seconds(); }

 private:
  int64_t count_;
  double seconds_;
  Stopwatch watch_;
};

// Measures the timed part of a workload, from its construction.
class Meter {
 public:
  explicit Meter(const Options& options);

  // The clients report how long each call took.
  static void OnCall(double seconds);

  // Units a second, the server's processor time for each, and the calls' median and 99th
  // percentile. `seconds` replaces the elapsed time where that includes checking.
  Figures Read(int64_t units, std::optional<double> seconds = {}) const;

 private:
  double ServerProcessorSeconds() const;

  std::vector<int> server_pids_;
  double processor_seconds_before_;
  Stopwatch watch_;
};

// The median and the 99th percentile, in milliseconds.
Figures Percentiles(std::vector<double> seconds);

// A resource id that no other run has used.
std::string UniqueId();

// Random letters that depend only on the arguments, so that a result can be checked without a copy
// of what was sent. A larger `size` than any before ends the life of earlier results.
std::string_view Filler(int64_t id, size_t size);

// A line of the server's /proc/PID/status in MiB: VmRSS is resident now, VmHWM at the peak.
double ServerMemory(const Options& options, std::string_view line);

// The size of the files in the server's data folder.
double ServerDiskBytes(const Options& options);

}  // namespace sluice::bench
