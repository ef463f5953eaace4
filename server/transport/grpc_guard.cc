#include "server/transport/grpc_guard.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include <absl/strings/numbers.h>
#include <google/rpc/error_details.pb.h>
#include <google/rpc/status.pb.h>
#include <grpc/event_engine/slice_buffer.h>
#include <grpc/support/alloc.h>

#include "server/common/status.h"
#include "server/transport/errors.h"
#include "server/transport/frame_watcher.h"
#include "server/transport/grpc_engine.h"
#include "server/transport/payload.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
namespace ee = grpc_event_engine::experimental;
using Endpoint = ee::EventEngine::Endpoint;
using Callback = absl::AnyInvocable<void(absl::Status)>;

// The limits on headers that clients have announced, by their ports. That is all that a call knows
// of its connection.
class HeaderLimits {
 public:
  static HeaderLimits& All() {
    static auto* const all = new HeaderLimits();
    return *all;
  }

  void Set(uint32_t port, size_t limit) {
    const std::lock_guard lock(mutex_);
    limit_by_port_[port] = limit;
  }
  void Erase(uint32_t port) {
    const std::lock_guard lock(mutex_);
    limit_by_port_.erase(port);
  }
  std::optional<size_t> Find(uint32_t port) {
    const std::lock_guard lock(mutex_);
    const auto found = limit_by_port_.find(port);
    return found == limit_by_port_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<uint32_t, size_t> limit_by_port_;
};

class GuardedEndpoint final : public Endpoint {
 public:
  GuardedEndpoint(Client client, uint16_t peer_port)
      : inner_(ToGrpcEndpoint(std::move(client.socket))),
        seat_(std::move(client.seat)),
        peer_port_(peer_port) {
    seat_->Idle();
  }
  ~GuardedEndpoint() override { HeaderLimits::All().Erase(peer_port_); }

  bool Read(Callback on_read, ee::SliceBuffer* buffer, ReadArgs args) override {
    if (!has_calls_ && reading_->frames.has_calls()) {
      has_calls_ = true;
      seat_->Busy();
    }
    reading_->on_read = std::move(on_read);
    reading_->buffer = buffer;
    const auto done = [reading = reading_](const absl::Status& status) {
      if (status.ok()) reading->Watch();
      std::exchange(reading->on_read, nullptr)(status);
    };
    if (!inner_->Read(done, buffer, std::move(args))) return false;
    reading_->Watch();
    reading_->on_read = nullptr;
    return true;
  }

  bool Write(Callback on_written, ee::SliceBuffer* data, WriteArgs args) override {
    return inner_->Write(std::move(on_written), data, std::move(args));
  }
  const ee::EventEngine::ResolvedAddress& GetPeerAddress() const override {
    return inner_->GetPeerAddress();
  }
  const ee::EventEngine::ResolvedAddress& GetLocalAddress() const override {
    return inner_->GetLocalAddress();
  }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  // The one read in flight, which may outlast the endpoint.
  struct Reading {
    void Watch() {
      for (size_t i = 0; i < buffer->Count(); ++i) {
        const ee::Slice& slice = (*buffer)[i];
        frames.Watch({const_cast<uint8_t*>(slice.data()), slice.size()});
      }
      if (const std::optional<uint32_t> limit = frames.TakeHeaderLimit())
        HeaderLimits::All().Set(peer_port, *limit);
    }

    uint16_t peer_port = 0;
    FrameWatcher frames;
    Callback on_read;
    ee::SliceBuffer* buffer = nullptr;
  };

  const std::unique_ptr<Endpoint> inner_;
  const std::unique_ptr<Connections::Seat> seat_;
  const uint16_t peer_port_;
  const std::shared_ptr<Reading> reading_ = std::make_shared<Reading>(peer_port_);
  bool has_calls_ = false;
};

// An empty SETTINGS frame, then a GOAWAY with REFUSED_STREAM, whose text clients show.
void TurnAway(Socket& socket, std::string_view reason) {
  using namespace std::string_literals;
  const std::string frames = "\0\0\0\4\0\0\0\0\0\0\0"s + static_cast<char>(8 + reason.size()) +
                             "\7\0\0\0\0\0\0\0\0\0\0\0\0\7"s + std::string(reason);
  boost::system::error_code ignored;
  // Closing with input unread would reset the connection.
  std::string unread(socket.available(ignored), '\0');
  socket.read_some(asio::buffer(unread), ignored);
  socket.write_some(asio::buffer(frames), ignored);
}

}  // namespace

std::unique_ptr<Endpoint> ToGuardedEndpoint(Client client) {
  if (const absl::Status& admission = client.seat->admission(); !admission.ok()) {
    TurnAway(client.socket, admission.message());
    return nullptr;
  }
  boost::system::error_code ignored;  // A broken socket shows itself at the first read.
  const uint16_t peer_port = client.socket.remote_endpoint(ignored).port();
  return std::make_unique<GuardedEndpoint>(std::move(client), peer_port);
}

absl::StatusOr<grpc::Slice> ReadMessage(const grpc_byte_buffer* buffer) {
  if (buffer == nullptr) return grpc::Slice();  // An absent message reads as an empty one.
  const grpc_slice_buffer& pieces = buffer->data.raw.slice_buffer;
  if (pieces.length > kLargestPayload) return PayloadTooLarge(kLargestPayload);
  grpc::Slice whole = pieces.count == 1 ? grpc::Slice(*pieces.slices, grpc::Slice::ADD_REF)
                                        : grpc::Slice(pieces.length);
  if (pieces.count > 1) {
    auto* end = const_cast<uint8_t*>(whole.begin());
    for (const grpc_slice& piece : std::span(pieces.slices, pieces.count))
      end = std::copy_n(GRPC_SLICE_START_PTR(piece), GRPC_SLICE_LENGTH(piece), end);
  }
  if (buffer->data.raw.compression == GRPC_COMPRESS_NONE) return whole;
  ASSIGN_OR_RETURN(const std::string plain,
                   Inflate({reinterpret_cast<const char*>(whole.begin()), whole.size()}));
  return grpc::Slice(plain);
}

absl::StatusOr<grpc::Slice> ReadMessage(const grpc::ByteBuffer& buffer) {
  // gRPC asserts that a ByteBuffer is laid out as this pointer, but has no accessor for it.
  return ReadMessage(*reinterpret_cast<const grpc_byte_buffer* const*>(&buffer));
}

void FitToClient(google::rpc::Status& status, grpc_call* call) {
  constexpr size_t kFitsAnyClient = 4096;
  if (status.ByteSizeLong() <= kFitsAnyClient) return;
  const std::unique_ptr<char, decltype(&gpr_free)> address(grpc_call_get_peer(call), gpr_free);
  const std::string_view peer = address.get();
  uint32_t port = 0;
  if (!absl::SimpleAtoi(peer.substr(peer.rfind(':') + 1), &port)) return;
  const std::optional<size_t> announced = HeaderLimits::All().Find(port);
  if (!announced) return;
  // gRPC's C core announces its hard limit, and refuses at random above a soft one. That is 8 KiB
  // by default, and four fifths of the hard one where it has been raised.
  const size_t limit =
      *announced <= (16 << 10) ? std::min<size_t>(*announced, 8 << 10) : *announced / 5 * 4;
  // The message is sent twice, and some clients count the details as base64.
  const size_t others = 512 + 2 * status.message().size();
  const size_t room = (limit - std::min(limit, others)) / 4 * 3;
  if (status.ByteSizeLong() <= room) return;
  for (google::protobuf::Any& detail : *status.mutable_details()) {
    google::rpc::ErrorInfo info;
    if (!detail.UnpackTo(&info)) continue;
    // All of it goes: Java takes an ack id that a list lacks for one that succeeded.
    info.clear_metadata();
    detail.set_value(info.SerializeAsString());
    status.mutable_message()->append(" There are too many to list: raise grpc.max_metadata_size.");
  }
}

}  // namespace sluice::transport
