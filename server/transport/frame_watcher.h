#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "server/transport/payload.h"

namespace sluice::transport {

// Follows what a gRPC client sends, just far enough to see where each message starts. It lowers the
// announced length of a huge message to one that is still too large, so that the message is refused
// after that much of it. What is malformed it leaves for gRPC to find.
//   input   := preface frame*
//   frame   := length:be24 type:8 flags:8 stream:be32 payload
//   message := compressed:8 length:be32 bytes       (across the DATA payloads of one stream)
class FrameWatcher {
 public:
  // Takes the input in pieces of any size.
  void Watch(std::span<uint8_t> bytes) {
    while (!bytes.empty()) {
      size_t taken = 1;
      if (payload_left_ == 0) {
        OnHeaderByte(bytes[0]);
      } else {
        taken = OnPayload(bytes.first(std::min<size_t>(bytes.size(), payload_left_)));
        payload_left_ -= static_cast<uint32_t>(taken);
        if (payload_left_ == 0) EndFrame();
      }
      bytes = bytes.subspan(taken);
    }
  }

  bool has_calls() const { return has_calls_; }
  // SETTINGS_MAX_HEADER_LIST_SIZE, if the client has sent it since the last time.
  std::optional<uint32_t> TakeHeaderLimit() { return std::exchange(header_limit_, std::nullopt); }

 private:
  enum Type : uint8_t { kData = 0, kHeaders = 1, kReset = 3, kSettings = 4, kPreface = 0xff };
  enum Flag : uint8_t { kEndStream = 1, kPadded = 8 };
  static constexpr int kFrameHeaderBytes = 9;
  static constexpr int kMessagePrefixBytes = 5;
  static constexpr int kSettingBytes = 6;
  static constexpr uint64_t kMaxHeaderListSize = 6;
  // As the first byte of a length, it is past the limit whatever follows.
  static constexpr uint8_t kTooLarge = (kLargestPayload >> 24) + 1;

  struct Message {
    int prefix_seen = 0;
    uint32_t left = 0;
  };

  void OnHeaderByte(uint8_t byte) {
    if (++number_bytes_ == 4) {
      length_ = static_cast<uint32_t>(std::exchange(number_, 0));
      type_ = byte;
    } else if (number_bytes_ == 5) {
      flags_ = byte;
    } else {
      number_ = number_ << 8 | byte;
    }
    if (number_bytes_ < kFrameHeaderBytes) return;
    stream_ = static_cast<uint32_t>(std::exchange(number_, 0)) & INT32_MAX;
    number_bytes_ = 0;
    payload_left_ = length_;
    padding_ = 0;
    has_calls_ |= type_ == kHeaders;
    message_ = {};
    if ((type_ == kData || type_ == kReset) && !unfinished_by_stream_.empty()) {
      if (auto unfinished = unfinished_by_stream_.extract(stream_)) message_ = unfinished.mapped();
    }
    if (payload_left_ == 0) EndFrame();
  }

  // Returns how many of the bytes it has dealt with.
  size_t OnPayload(std::span<uint8_t> bytes) {
    if (type_ == kSettings) {
      OnSettingByte(bytes[0]);
      return 1;
    }
    if (type_ != kData || payload_left_ <= padding_) return bytes.size();
    if ((flags_ & kPadded) != 0 && payload_left_ == length_) {
      padding_ = bytes[0];
      return 1;
    }
    size_t taken = 1;
    if (message_.prefix_seen == kMessagePrefixBytes) {
      taken = std::min<size_t>({bytes.size(), payload_left_ - padding_, message_.left});
      message_.left -= static_cast<uint32_t>(taken);
    } else if (++message_.prefix_seen > 1) {
      message_.left = message_.left << 8 | bytes[0];
      if (message_.prefix_seen == 2 && bytes[0] > kTooLarge) bytes[0] = kTooLarge;
    }
    if (message_.prefix_seen == kMessagePrefixBytes && message_.left == 0) message_ = {};
    return taken;
  }

  void OnSettingByte(uint8_t byte) {
    number_ = number_ << 8 | byte;
    if (++number_bytes_ < kSettingBytes) return;
    if (number_ >> 32 == kMaxHeaderListSize) header_limit_ = static_cast<uint32_t>(number_);
    number_ = 0;
    number_bytes_ = 0;
  }

  void EndFrame() {
    number_ = 0;
    number_bytes_ = 0;
    if (type_ == kData && message_.prefix_seen > 0 && (flags_ & kEndStream) == 0)
      unfinished_by_stream_[stream_] = message_;
  }

  // The frame header or the setting that is being read.
  uint64_t number_ = 0;
  int number_bytes_ = 0;

  // The current frame. The preface counts as one.
  uint8_t type_ = kPreface;
  uint8_t flags_ = 0;
  uint32_t stream_ = 0;
  uint32_t length_ = 24;
  uint32_t payload_left_ = length_;
  uint32_t padding_ = 0;
  Message message_;

  absl::flat_hash_map<uint32_t, Message> unfinished_by_stream_;
  bool has_calls_ = false;
  std::optional<uint32_t> header_limit_;
};

}  // namespace sluice::transport
