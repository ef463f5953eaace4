#include "server/flags.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include <CLI/CLI.hpp>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <sys/resource.h>
#include <unistd.h>

namespace sluice {
namespace {

void AddDuration(CLI::App& app, const std::string& name, absl::Duration& target,
                 const std::string& help) {
  const auto parse = [&target, name](const std::string& text) {
    if (!absl::ParseDuration(text, &target) || target < absl::ZeroDuration() ||
        target == absl::InfiniteDuration()) {
      throw CLI::ValidationError(name, "'" + text + "' is not a duration such as 500ms, 30s or 2m");
    }
  };
  app.add_option_function<std::string>(name, parse, help)
      ->type_name("DURATION")
      ->default_str(absl::FormatDuration(target));
}

void SplitHostPort(const std::string& text, transport::Port::Options& port) {
  const size_t colon = text.rfind(':');
  uint32_t number = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(text.substr(colon + 1), &number) ||
      number > UINT16_MAX) {
    throw CLI::ValidationError("--host-port", "'" + text + "' is not HOST:PORT");
  }
  if (colon > 0) port.host = text.substr(0, colon);
  port.number = static_cast<uint16_t>(number);
}

// Clients take an emulator's address bare, with a scheme, or with the API's path too.
std::string StorageEndpoint(const std::string& text) {
  std::string_view address = absl::StripSuffix(absl::StripSuffix(text, "/"), "/storage/v1");
  const bool secure = absl::ConsumePrefix(&address, "https://");
  if (!secure) absl::ConsumePrefix(&address, "http://");
  if (address.empty() || address.find_first_of("/?#@ ") != std::string_view::npos) {
    throw CLI::ValidationError("--storage-endpoint", "'" + text + "' is not http://HOST:PORT");
  }
  return (secure ? "https://" : "http://") + std::string(address);
}

// --config, and the flags with which goccy's BigQuery emulator is started.
void AddSeeding(CLI::App& app, Flags& flags) {
  const auto add_file = [&flags](const std::string& file) {
    if (!file.empty()) flags.seeds.files.push_back(file);
  };
  app.add_option_function<std::string>("--config", add_file,
                                       "Resources, rows and messages to have in place at start")
      ->type_name("FILE");
  app.add_option_function<std::string>("--data-from-yaml", add_file,
                                       "The same, as goccy's emulator names it")
      ->type_name("FILE");
  app.add_option("--project", flags.seeds.project,
                 "Project for --dataset and for a config's names");
  app.add_option("--dataset", flags.seeds.datasets, "Datasets to have in place at start")
      ->delimiter(',')
      ->take_all();
  app.add_option("--grpc-port", flags.port.second_number, "A second port that serves the same");
}

void CompleteSeeds(config::Seeds& seeds) {
  if (const char* id = std::getenv("BIGQUERY_EMULATOR_PROJECT"); id && seeds.project.empty())
    seeds.project = id;
  if (const char* id = std::getenv("BIGQUERY_EMULATOR_DATASET"); id && seeds.datasets.empty())
    seeds.datasets = {id};
  std::erase(seeds.datasets, "");
  if (!seeds.datasets.empty() && seeds.project.empty())
    throw CLI::ValidationError("--dataset", "give its project with --project");
}

// Half of the memory that the machine, the container and ulimit allow, up to 4 GiB.
int64_t DefaultQueryMemory() {
  uint64_t allowed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (uint64_t bytes = 0; std::ifstream(file) >> bytes) allowed = std::min(allowed, bytes);
  }
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      allowed = std::min<uint64_t>(allowed, limit.rlim_cur);
  }
  return static_cast<int64_t>(std::min(allowed / 2, uint64_t{4} << 30));
}

void AddQueryLimits(CLI::App& app, Flags& flags) {
  AddDuration(app, "--job-timeout", flags.job_timeout, "How long a BigQuery job may run");
  flags.query_memory = DefaultQueryMemory();
  app.add_option("--query-memory", flags.query_memory,
                 "Memory for all running queries; half of what there is, up to 4GiB, by default")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1} << 20, int64_t{1} << 50).description(""))
      ->type_name("SIZE");
}

// Kubernetes sets such as SLUICE_PORT=tcp://10.0.0.1:8085 in the pods beside a service of that
// name.
bool IsServiceLink(const std::string& variable) {
  const char* const value = std::getenv(variable.c_str());
  return value != nullptr && std::string_view(value).starts_with("tcp://");
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("A local emulator for Google Pub/Sub and BigQuery's Storage Write API.", "sluice");
  app.option_defaults()->take_last();
  app.set_version_flag("--version", "sluice " SLUICE_VERSION);
  auto* host =
      app.add_option("--host", flags.port.host, "Address to listen on")->capture_default_str();
  auto* port =
      app.add_option("--port", flags.port.number, "Port for gRPC and REST; 0 picks a free one")
          ->capture_default_str();
  auto* host_port = app.add_option("--host-port", "Both of the above")->type_name("HOST:PORT");
  app.add_option("--allow-host", flags.port.allowed_hosts,
                 "Further names to accept in the Host header")
      ->delimiter(',')
      ->take_all();
  app.add_option("--tls-cert", flags.port.tls_certificate_file,
                 "PEM certificate with which the port also serves TLS");
  app.add_option("--tls-key", flags.port.tls_key_file, "Its PEM key");
  app.add_option("--data-dir", flags.store.folder, "Folder that holds all state")
      ->capture_default_str();
  auto* in_memory = app.add_flag("--in-memory", flags.store.in_memory, "Keep nothing on disk");
  app.add_flag("--sync", flags.store.sync, "Sync to disk before each reply, not within a second");
  app.add_option("--bucket-dir", flags.bucket_dir,
                 "Folder whose subfolders are the gs:// buckets; DATA_DIR/buckets by default");
  app.add_option("--storage-endpoint", flags.storage_endpoint,
                 "A Cloud Storage emulator that holds the buckets instead")
      ->type_name("URL");
  AddDuration(app, "--buffer-time", flags.buffer_time,
              "How long rows stay in the streaming buffer");
  AddDuration(app, "--pull-wait", flags.pull_wait, "How long an empty Pull is held");
  AddQueryLimits(app, flags);
  app.add_flag("--lenient", flags.lenient,
               "Accept what other emulators accept and production refuses");
  const std::map<std::string, log::Level> levels = {
      {"debug", log::Level::kDebug},  {"info", log::Level::kInfo},
      {"warn", log::Level::kWarning}, {"warning", log::Level::kWarning},
      {"fatal", log::Level::kError},  {"error", log::Level::kError}};
  std::string level = "info";
  app.add_option("--log-level", level, "debug (logs each call), info, warning or error")
      ->capture_default_str();
  AddSeeding(app, flags);

  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr() || option == app.get_version_ptr()) continue;
    const std::string variable =
        "SLUICE_" +
        absl::StrReplaceAll(absl::AsciiStrToUpper(option->get_single_name()), {{"-", "_"}});
    if (!IsServiceLink(variable)) option->envname(variable);
  }

  try {
    app.parse(argc, argv);
    // What the command line says outranks a variable that says the same in the other form.
    const auto typed = [&app](CLI::Option* option) {
      return std::ranges::count(app.parse_order(), option) > 0;
    };
    if (*host_port) {
      transport::Port::Options both = flags.port;
      SplitHostPort(host_port->as<std::string>(), both);
      if (!typed(host)) flags.port.host = both.host;
      if (!typed(port)) flags.port.number = both.number;
    }
    CompleteSeeds(flags.seeds);
    if (flags.port.tls_certificate_file.empty() != flags.port.tls_key_file.empty()) {
      throw CLI::ValidationError("--tls-cert and --tls-key", "give both or neither");
    }
    if (flags.store.in_memory && flags.store.sync) {
      throw CLI::ValidationError("--sync",
                                 "there is nothing to sync with " + in_memory->get_name());
    }
    if (!flags.storage_endpoint.empty()) {
      if (!flags.bucket_dir.empty())
        throw CLI::ValidationError("--bucket-dir", "it cannot be used with --storage-endpoint");
      flags.storage_endpoint = StorageEndpoint(flags.storage_endpoint);
    }
    if (flags.bucket_dir.empty()) flags.bucket_dir = flags.store.folder + "/buckets";
    const auto found = levels.find(absl::AsciiStrToLower(level));
    if (found == levels.end()) {
      throw CLI::ValidationError("--log-level",
                                 "'" + level + "' is not debug, info, warning or error");
    }
    flags.log_level = found->second;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  flags.port.host = std::string(absl::StripSuffix(absl::StripPrefix(flags.port.host, "["), "]"));
  return flags;
}

}  // namespace sluice
