#pragma once

#include <memory>

#include "server/pubsub/object_sink.h"
#include "server/pubsub/resources/subscription.h"

// Cloud Storage subscriptions: consumers that gather messages in a file, and ack them once it is an
// object in the bucket.
namespace sluice::pubsub {

// Whether the bucket, if the settings name one, can be written as they ask. It takes the broker's
// lock, and belongs on a worker.
absl::Status CheckBucketExport(Broker& broker, ObjectSink& objects,
                               const v1::Subscription& settings);

// Needs the broker's lock.
std::shared_ptr<Consumer> NewBucketExporter(Subscription& subscription, ObjectSink& objects);

}  // namespace sluice::pubsub
