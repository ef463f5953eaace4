#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sluice::pubsub {

// Says when delivery is to be as untidy as production's may be. Thread-safe.
class DeliveryFaults {
 public:
  static constexpr std::string_view kPush = "Push";

  struct Route {
    std::string_view method;  // "Pull", "StreamingPull" or kPush.
    std::string_view subscription;
    std::string_view topic;
  };

  virtual ~DeliveryFaults() = default;

  // The quick check that comes before the others.
  virtual bool any() const = 0;
  // Asked once for each message.
  virtual bool ShouldDuplicate(const Route& route) = 0;
  // Whether ShuffleSeed could give one. Unlike that, it uses up no rule.
  virtual bool MayShuffle(const Route& route) = 0;
  // Asked once for each batch.
  virtual std::optional<uint64_t> ShuffleSeed(const Route& route) = 0;
};

}  // namespace sluice::pubsub
