#include "server/transport/frame_watcher.h"

#include <array>
#include <random>
#include <string>

#include <gtest/gtest.h>

namespace sluice::transport {
namespace {

constexpr int kData = 0;
constexpr int kSettings = 4;
constexpr int kPadded = 8;

std::string BigEndian(uint64_t number, int size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> (8 * size));
  return bytes;
}

std::string Frame(int type, int flags, int stream, const std::string& payload) {
  return BigEndian(payload.size(), 3) + BigEndian(type, 1) + BigEndian(flags, 1) +
         BigEndian(stream, 4) + payload;
}

// Three streams of messages that look like huge lengths, each ending in the start of one of
// `last_length`, cut into frames that take turns.
std::string Traffic(int seed, uint32_t last_length) {
  std::mt19937 random(seed);
  std::array<std::string, 3> streams;
  for (std::string& stream : streams) {
    for (int i = 0; i < 5; ++i) {
      const size_t size = random() % 3 * (random() % 200);
      stream += BigEndian(size, 5) + std::string(size, '\xff');
    }
    stream += BigEndian(last_length, 5) + "\xff\xff";
  }
  std::string traffic =
      "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" +
      Frame(kSettings, 0, 0,
            BigEndian(6, 2) + BigEndian(12'345, 4) + BigEndian(4, 2) + BigEndian(1, 4));
  while (streams != std::array<std::string, 3>()) {
    const int index = static_cast<int>(random() % streams.size());
    std::string payload = streams[index].substr(0, random() % 40);
    streams[index].erase(0, payload.size());
    const size_t padding = random() % 8;
    const bool padded = random() % 2 == 0;
    if (padded) payload.insert(0, BigEndian(padding, 1)).append(padding, '\xff');
    traffic += Frame(kData, padded ? kPadded : 0, 2 * index + 1, payload);
  }
  return traffic;
}

std::string Watched(std::string traffic, size_t piece) {
  FrameWatcher watcher;
  for (size_t at = 0; at < traffic.size(); at += piece)
    watcher.Watch({reinterpret_cast<uint8_t*>(&traffic[at]), std::min(piece, traffic.size() - at)});
  EXPECT_EQ(watcher.TakeHeaderLimit(), 12'345);
  return traffic;
}

TEST(FrameWatcherTest, ChangesNothingButTheLengthOfAHugeMessage) {
  for (int seed = 1; seed <= 100; ++seed) {
    EXPECT_EQ(Watched(Traffic(seed, kLargestPayload), seed), Traffic(seed, kLargestPayload));
    EXPECT_EQ(Watched(Traffic(seed, 0x70000001), seed), Traffic(seed, 0x05000001));
  }
}

}  // namespace
}  // namespace sluice::transport
