#pragma once

#include <memory>

#include "server/pubsub/resources/broker.h"
#include "server/transport/call.h"

namespace sluice::pubsub {

// Called on a worker, which it does not hold while it waits for a message.
void TailMessages(Broker& broker, std::shared_ptr<transport::UnaryCall> call);

}  // namespace sluice::pubsub
