#pragma once

#include <memory>

#include "server/pubsub/resources/broker.h"
#include "server/transport/call.h"

namespace sluice::pubsub {

// Answers Publish. It works on the request's bytes, so a message is never built as an object.
// Publishes to one topic that arrive together are stored with one write.
void Publish(Broker& broker, std::shared_ptr<transport::UnaryCall> call);

}  // namespace sluice::pubsub
