#pragma once

#include <absl/functional/any_invocable.h>

namespace sluice::transport {

// On an I/O thread, runs `task` once the thread has read all its ready connections and run the
// follow-ups asked for before. Work on calls that arrived together can thus be done once for all.
// On any other thread, it runs `task` at once.
void FollowUp(absl::AnyInvocable<void()> task);

}  // namespace sluice::transport
