#pragma once

#include <cstdint>
#include <variant>

#include <absl/time/time.h>

#include "server/common/log.h"
#include "server/control/config/sources.h"
#include "server/transport/port.h"
#include "storage/store.h"

namespace sluice {

struct Flags {
  transport::Port::Options port;
  storage::Store::Options store = {.folder = "sluice-data"};
  absl::Duration buffer_time = absl::Seconds(30);
  absl::Duration pull_wait = absl::Seconds(20);
  absl::Duration job_timeout = absl::Hours(6);
  int64_t query_memory = 0;
  bool lenient = false;
  std::string bucket_dir;
  std::string storage_endpoint;  // Empty, or SCHEME://HOST[:PORT].
  config::Seeds seeds;
  log::Level log_level = log::Level::kInfo;
};

// Reads the command line and the SLUICE_* variables. After printing help, the version or an error,
// it gives an exit code instead.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

}  // namespace sluice
