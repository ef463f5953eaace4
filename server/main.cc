#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <iostream>
#include <thread>

#include <sys/resource.h>
#include <unistd.h>

#include "server/common/log.h"
#include "server/console/console.h"
#include "server/control/services.h"
#include "server/flags.h"
#include "server/memory_return.h"
#include "server/transport/port.h"

namespace sluice {
namespace {

// Whatever was acknowledged is already stored, so a stop that drags on can be cut short.
constexpr std::chrono::seconds kLongestStop(4);

// To be called before any thread starts, so that only its own receives the signals.
std::future<void> WatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::promise<void> stop;
  std::future<void> stopping = stop.get_future();
  std::thread([signals, stop = std::move(stop)]() mutable {
    int received = 0;
    sigwait(&signals, &received);
    log::Info("Stopping");
    stop.set_value();
    std::this_thread::sleep_for(kLongestStop);
    std::_Exit(0);
  }).detach();
  return stopping;
}

void AllowManyConnections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// An installed Sluice has time zones and certificate authorities beside it, because the system may
// lack them. The libraries learn of them only through these variables.
void UseInstalledData() {
  std::error_code ignored;
  const auto prefix =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  for (const auto& [variable, place] :
       {std::pair("TZDIR", "share/zoneinfo"), std::pair("SSL_CERT_FILE", "ssl/cacert.pem")}) {
    const auto path = prefix / place;
    if (std::filesystem::exists(path, ignored)) setenv(variable, path.c_str(), /*replace=*/0);
  }
}

absl::Status Serve(const Flags& flags) {
  const std::future<void> stopping = WatchStopSignals();
  std::signal(SIGPIPE, SIG_IGN);
  AllowManyConnections();
  ReturnMemoryWhenQuiet();

  ASSIGN_OR_RETURN(const auto store, storage::Store::Open(flags.store));
  ASSIGN_OR_RETURN(const auto services,
                   control::Services::Open(*store, {.buffer_time = flags.buffer_time,
                                                    .pull_wait = flags.pull_wait,
                                                    .job_timeout = flags.job_timeout,
                                                    .query_memory = flags.query_memory,
                                                    .lenient = flags.lenient,
                                                    .bucket_dir = flags.bucket_dir,
                                                    .storage_endpoint = flags.storage_endpoint,
                                                    .shut_down = [] { kill(getpid(), SIGTERM); }}));
  RETURN_IF_ERROR(services->config().Start(flags.seeds));
  ASSIGN_OR_RETURN(const auto port, transport::Port::Open(flags.port, services->table()));

  log::Info(flags.store.in_memory ? "State is kept in memory only"
                                  : "State is kept in " + flags.store.folder);
  log::Info("The console is at " + console::Address(flags.port.host, port->number()));
  // Google's emulator prints this line, and Testcontainers waits for it, at any log level.
  std::cerr << absl::StrCat("INFO: Server started, listening on ", port->number(), "\n");

  stopping.wait();
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  sluice::UseInstalledData();
  const auto flags = sluice::ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&flags)) return *exit_code;
  sluice::log::Start(std::get<sluice::Flags>(flags).log_level);
  const absl::Status served = sluice::Serve(std::get<sluice::Flags>(flags));
  if (!served.ok()) sluice::log::Error(served.message());
  // gRPC's threads outlive its server, and would race with static destructors.
  std::_Exit(served.ok() ? 0 : 1);
}
