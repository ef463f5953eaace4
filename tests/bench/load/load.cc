#include "tests/bench/load/load.h"

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>

#include <absl/time/clock.h>

namespace sluice::bench {
namespace {

std::vector<double> call_seconds;

}  // namespace

Meter::Meter(const Options& options)
    : server_pids_(options.server_pids), processor_seconds_before_(ServerProcessorSeconds()) {
  call_seconds.clear();
}

void Meter::OnCall(double seconds) { call_seconds.push_back(seconds); }

Figures Meter::Read(int64_t units, std::optional<double> seconds) const {
  Figures figures = {
      {"rate", units / seconds.value_or(watch_.seconds())},
      {"cpu_microseconds", 1e6 * (ServerProcessorSeconds() - processor_seconds_before_) / units}};
  figures.merge(Percentiles(call_seconds));
  return figures;
}

double Meter::ServerProcessorSeconds() const {
  double total = 0;
  for (const int pid : server_pids_) {
    clockid_t clock = 0;
    timespec used = {};
    if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &used);
    total += absl::ToDoubleSeconds(absl::DurationFromTimespec(used));
  }
  return total;
}

Figures Percentiles(std::vector<double> seconds) {
  if (seconds.empty()) return {};
  std::ranges::sort(seconds);
  return {{"milliseconds", 1000 * seconds[seconds.size() / 2]},
          {"p99_milliseconds", 1000 * seconds[seconds.size() * 99 / 100]}};
}

std::string UniqueId() { return absl::StrCat("run", absl::GetCurrentTimeNanos()); }

std::string_view Filler(int64_t id, size_t size) {
  // Longer than any compression window that a server's storage is likely to use.
  constexpr size_t kPeriod = 1'000'003;
  static std::string pool = [] {
    std::string letters(kPeriod, ' ');
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): every run must agree.
    for (char& letter : letters) letter = static_cast<char>('a' + random() % 26);
    return letters;
  }();
  while (pool.size() < kPeriod + size) pool += pool;
  return {pool.data() + id * size % kPeriod, size};
}

double ServerMemory(const Options& options, std::string_view line) {
  std::ifstream status(absl::StrCat("/proc/", options.server_pids.at(0), "/status"));
  for (std::string text; std::getline(status, text);) {
    if (text.starts_with(line)) return std::stod(text.substr(line.size() + 1)) / 1024;
  }
  throw std::runtime_error("the server has gone");
}

double ServerDiskBytes(const Options& options) {
  double total = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(options.data_dir)) {
    std::error_code gone_or_folder;
    const auto size = entry.file_size(gone_or_folder);
    if (!gone_or_folder) total += size;
  }
  return total;
}

}  // namespace sluice::bench
