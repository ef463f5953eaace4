#include "server/transport/payload.h"

#include <array>

#include <absl/cleanup/cleanup.h>
#define ZLIB_CONST
#include <zlib.h>

#include "server/common/status.h"
#include "server/transport/errors.h"

namespace sluice::transport {

absl::StatusOr<std::string> Inflate(std::string_view compressed) {
  constexpr int kEitherHeader = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK)
    return absl::InternalError("zlib could not start.");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  stream.next_in = reinterpret_cast<const Bytef*>(compressed.data());
  stream.avail_in = static_cast<uInt>(compressed.size());
  std::string text;
  std::array<char, 64 << 10> piece{};
  for (bool more = !compressed.empty(); more;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    const int outcome = inflate(&stream, Z_NO_FLUSH);
    if (outcome != Z_OK && outcome != Z_STREAM_END)
      return InvalidArgument("The request body is not valid gzip.");
    const size_t size = piece.size() - stream.avail_out;
    if (text.size() + size > kLargestPayload) return PayloadTooLarge(kLargestPayload);
    text.append(piece.data(), size);
    if (outcome == Z_STREAM_END) more = stream.avail_in > 0 && inflateReset(&stream) == Z_OK;
  }
  return text;
}

}  // namespace sluice::transport
