#pragma once

#include <string_view>

#include "server/pubsub/resources/broker.h"
#include "server/transport/method_table.h"

namespace sluice::v1 {
class ServerStatus;
}

// None of this counts as a use of a subscription. It reads the store outside the broker's lock.
namespace sluice::pubsub {

// Adds the topics and subscriptions of a project, or of all if `project_id` is empty.
absl::Status AddStatus(Broker& broker, std::string_view project_id,
                       ::sluice::v1::ServerStatus& status);

// Gives sluice.v1.Inspection, which is already declared, its calls about messages.
void RegisterInspection(transport::MethodTable& table, Broker& broker);

}  // namespace sluice::pubsub
