#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

// A turn is what an I/O thread does for one event, such as handling the gRPC calls of one read.
namespace sluice::transport {

// Runs `first` and then its follow-ups, sparing those a trip through the event loop. A busy stream
// still lets other connections in, because each of its reads and writes is a turn of its own.
void TakeTurn(absl::FunctionRef<void()> first);

bool InTurn();

// Runs `task` after what the current turn has queued so far, or at once outside a turn.
void FollowUp(absl::AnyInvocable<void()> task);

}  // namespace sluice::transport
