#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string_view>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "server/control/faults/api_methods.h"
#include "server/pubsub/delivery_faults.h"

namespace sluice::v1 {
class Fault;
class ListFaultsResponse;
}  // namespace sluice::v1

namespace sluice::control::faults {

// What the rules make of one call.
struct Verdict {
  absl::Duration latency;
  absl::Status error;
  bool lose_reply = false;  // The call is carried out first.
};

// The fault rules in force, oldest first. They live in memory alone. Thread-safe.
class Rules final : public pubsub::DeliveryFaults {
 public:
  explicit Rules(const ApiMethods& methods);
  ~Rules() override;

  // Gives the rule with its id, and its method in the usual spelling.
  absl::StatusOr<v1::Fault> Add(v1::Fault fault);
  // A scope is a project's name, or empty for every rule.
  v1::ListFaultsResponse List(std::string_view scope);
  void Clear(std::string_view scope);
  absl::Status Remove(std::string_view id, std::string_view scope);

  bool any() const override { return any_.load(std::memory_order_relaxed); }

  // Delays add up, and the first rule that fails the call hides it from the others that would.
  Verdict Judge(const ApiMethod& method, std::string_view resource);
  // The error that an open stream is to end with, or OK. With an `id`, only that rule is tried.
  absl::Status JudgeOpenStream(const ApiMethod& method, std::string_view resource,
                               std::string_view id = "");

  bool ShouldDuplicate(const Route& route) override;
  bool MayShuffle(const Route& route) override;
  std::optional<uint64_t> ShuffleSeed(const Route& route) override;

 private:
  class Rule;

  // Gives each rule that `applies` its turn, and calls `act` with those that fire.
  void Try(absl::FunctionRef<bool(const Rule&)> applies, absl::FunctionRef<void(Rule&)> act);
  // Needs the lock. Gives the number removed.
  size_t RemoveIf(absl::FunctionRef<bool(const Rule&)> condition);

  const ApiMethods& methods_;
  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::list<Rule> rules_;
  int64_t last_id_ = 0;
};

}  // namespace sluice::control::faults
