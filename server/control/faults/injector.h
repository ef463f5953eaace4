#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "server/control/faults/api_methods.h"
#include "server/control/faults/delays.h"
#include "server/control/faults/rules.h"
#include "server/control/faults/streams.h"

namespace sluice::control::faults {

// Times the calls that clients make to Google's APIs, and applies the fault rules to them.
class Injector {
 public:
  explicit Injector(Runtime& runtime);

  // Puts itself in front of the services that are in the table, and adds sluice.v1.Faults.
  void Register(transport::MethodTable& table);

  Rules& rules() { return rules_; }
  const ApiMethods& methods() const { return methods_; }

 private:
  void AddService(transport::MethodTable& table);
  transport::UnaryHandler Guard(ApiMethod& method, transport::UnaryHandler handler);
  transport::HttpHandler Guard(transport::HttpHandler handler);

  // A read stream's name does not give its table, so the latest sessions' tables are kept.
  transport::UnaryHandler NoteSessions(transport::UnaryHandler create_session);
  std::string Resolve(const ApiMethod& method, std::string_view request);

  ApiMethods methods_;
  Rules rules_{methods_};
  Delays delays_;
  Streams streams_;
  std::mutex sessions_mutex_;
  std::deque<std::pair<std::string, std::string>> sessions_and_tables_;  // Newest first.
};

}  // namespace sluice::control::faults
