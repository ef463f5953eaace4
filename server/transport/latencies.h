#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace sluice::transport {

// A histogram of how long calls took. Recording takes no lock.
class Latencies {
 public:
  // The upper bounds of the buckets. One more bucket holds what is slower still.
  static constexpr std::array<int64_t, 12> kBoundsInMicros = {
      25,     100,     250,     1'000,     2'500,      10'000,
      25'000, 100'000, 250'000, 1'000'000, 10'000'000, 60'000'000};

  void Record(std::chrono::nanoseconds latency) {
    const auto bound = std::ranges::lower_bound(kBoundsInMicros, (latency.count() + 999) / 1000);
    counts_[bound - kBoundsInMicros.begin()].fetch_add(1, std::memory_order_relaxed);
    total_nanos_.fetch_add(latency.count(), std::memory_order_relaxed);
  }

  uint64_t count(size_t bucket) const { return counts_[bucket]; }
  std::chrono::nanoseconds total() const { return std::chrono::nanoseconds(total_nanos_); }

 private:
  std::array<std::atomic<uint64_t>, kBoundsInMicros.size() + 1> counts_{};
  std::atomic<int64_t> total_nanos_ = 0;
};

}  // namespace sluice::transport
