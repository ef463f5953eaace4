#pragma once

#include "server/common/project_scope.h"
#include "server/pubsub/resources/broker.h"
#include "storage/archive.h"

// A project's topics, subscriptions and snapshots, taken together. Needs the broker's lock.
namespace sluice::pubsub {

// Deletes them, and sets up `copies` in their place, in one write with `batch`. To other projects
// it is as if each had been deleted by its own call.
absl::Status ReplaceResources(Broker& broker, const ProjectScope& project,
                              const storage::Copies& copies, storage::Batch& batch);

// Refuses a project whose state depends on messages that another project's topic holds.
absl::Status ListResources(Broker& broker, const ProjectScope& project,
                           storage::Holdings& holdings);

}  // namespace sluice::pubsub
