#pragma once

#include <cstdint>

#include "storage/key.h"

namespace sluice::pubsub {

// policy key := "pI" resource_id:be64      value := google.iam.v1.Policy
// The batch that deletes a topic, subscription, snapshot or schema deletes this key too.
inline storage::Key PolicyKey(uint64_t resource_id) {
  return storage::Key::Meta("pI").Number(resource_id);
}

}  // namespace sluice::pubsub
