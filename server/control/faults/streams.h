#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "server/control/faults/delays.h"
#include "server/control/faults/rules.h"

namespace sluice::control::faults {

// Stands between each streaming call and its service, from the start, since a rule may be made
// while the stream is open. Thread-safe.
class Streams {
 public:
  // Gives the resource that a serialized request acts on.
  using Resolver = std::function<std::string(const ApiMethod&, std::string_view)>;

  Streams(Rules& rules, Delays& delays, Resolver resource_of)
      : rules_(rules), delays_(delays), resource_of_(std::move(resource_of)) {}

  // Gives what the service is to use in place of `stream`.
  std::shared_ptr<transport::Stream> Wrap(ApiMethod& method,
                                          std::shared_ptr<transport::Stream> stream);
  // Tries a new rule on every open stream.
  void Break(std::string_view rule_id);

 private:
  class Proxy;

  Rules& rules_;
  Delays& delays_;
  const Resolver resource_of_;
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Proxy>> open_by_number_;
  uint64_t last_number_ = 0;
};

}  // namespace sluice::control::faults
