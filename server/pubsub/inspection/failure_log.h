#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <absl/time/time.h>

namespace sluice::pubsub {

// The failures of one topic or subscription. It keeps the latest, and logs at most one in a while.
class FailureLog {
 public:
  // Where a problem may quote a message's data, what it quotes stays out of the log.
  enum class Quotes { kNames, kData };

  void Report(std::string_view resource, std::string_view problem, Quotes quotes,
              absl::Time real_now);
  const std::string& latest() const { return latest_; }

 private:
  std::string latest_;
  absl::Time quiet_until_ = absl::InfinitePast();
  int64_t unlogged_ = 0;
};

}  // namespace sluice::pubsub
