#pragma once

#include <functional>

#include <absl/time/time.h>

#include "server/pubsub/resources/broker.h"
#include "server/pubsub/resources/settings.h"
#include "server/transport/method_table.h"

namespace sluice::pubsub {

// Whether the table or bucket that a subscription names is there and fits. It may be slow.
using ExportCheck = std::function<absl::Status(const v1::Subscription&)>;

void RegisterPublisher(transport::MethodTable& table, Broker& broker);
void RegisterSubscriber(transport::MethodTable& table, Broker& broker,
                        const ExportCheck& check_export, absl::Duration pull_wait);
void RegisterTransformTrials(transport::MethodTable& table, Broker& broker);

}  // namespace sluice::pubsub
