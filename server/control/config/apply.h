#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "server/transport/method_table.h"
#include "storage/store.h"

namespace sluice::config {

struct Plan;

// A server's services, as a config file sees them.
struct Target {
  storage::Store& store;
  const transport::MethodTable& table;
  // Opens the same services on another store. They close with the table.
  std::function<absl::StatusOr<std::shared_ptr<const transport::MethodTable>>(storage::Store&)>
      open_copy;
};

// Full names.
struct Outcome {
  std::vector<std::string> created;
  std::vector<std::string> updated;
  std::vector<std::string> unchanged;
};

// Tries the plan on a copy of the target's resources, which finds every mistake and what really
// changes, and then makes those changes. Calls must not overlap.
absl::StatusOr<Outcome> Apply(const Plan& plan, const Target& target);

// Takes back what an Apply did before it failed or the process died, so that the next one finds
// nothing that is created but not yet filled.
absl::Status UndoUnfinished(const Target& target);

}  // namespace sluice::config
