#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

// How large a request may be, over gRPC and HTTP alike.
namespace sluice::transport {

// Before and after decompression. It is far above the limits of the services, which refuse a
// request in their own words.
inline constexpr size_t kLargestPayload = 64 << 20;
// What Google's front ends take, where a method has no limit of its own.
inline constexpr size_t kLargestApiRequest = 10 << 20;
inline constexpr size_t kLargestHeaders = 64 << 10;
// An upload goes to disk, so it may be larger.
inline constexpr int64_t kLargestUpload = int64_t{16} << 30;

// Reads gzip or zlib data, and gives up as soon as it passes kLargestPayload.
absl::StatusOr<std::string> Inflate(std::string_view compressed);

}  // namespace sluice::transport
