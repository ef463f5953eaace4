#include "server/transport/turns.h"

#include <utility>
#include <vector>

namespace sluice::transport {
namespace {

thread_local bool in_turn = false;
thread_local std::vector<absl::AnyInvocable<void()>> follow_ups;

}  // namespace

void TakeTurn(absl::FunctionRef<void()> first) {
  if (std::exchange(in_turn, true)) return first();
  first();
  // NOLINTNEXTLINE(modernize-loop-convert): the tasks add to the list.
  for (size_t next = 0; next < follow_ups.size(); ++next)
    std::exchange(follow_ups[next], nullptr)();
  follow_ups.clear();
  in_turn = false;
}

bool InTurn() { return in_turn; }

void FollowUp(absl::AnyInvocable<void()> task) {
  in_turn ? follow_ups.push_back(std::move(task)) : task();
}

}  // namespace sluice::transport
