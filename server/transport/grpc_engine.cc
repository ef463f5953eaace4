#include "server/transport/grpc_engine.h"

#include <mutex>
#include <span>

#include <absl/container/inlined_vector.h>
#include <boost/asio/post.hpp>
#include <grpc/event_engine/slice_buffer.h>

#include "server/transport/follow_up.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
namespace ee = grpc_event_engine::experimental;
using boost::system::error_code;
using Callback = absl::AnyInvocable<void(absl::Status)>;

// Reads fill one block bit by bit, and gRPC keeps references to the bits.
constexpr size_t kBlockSize = 128 << 10;
constexpr size_t kSmallestRead = 16 << 10;

// A write counts as done while no more than this is unsent, so that small ones can leave together.
constexpr size_t kMostHeld = 64 << 10;

// gRPC's own engine keeps its timers, and all else that is not on the path of a call.
class LoopEngine final : public GrpcEngine {
 public:
  explicit LoopEngine(std::shared_ptr<EventLoops> loops) : loops_(std::move(loops)) {}

  void Run(Closure* closure) override {
    Run([closure] { closure->Run(); });
  }
  void Run(absl::AnyInvocable<void()> task) override { loops_->RunSoon(std::move(task)); }

  TaskHandle RunAfter(Duration when, Closure* closure) override {
    return standard_->RunAfter(when, closure);
  }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> closure) override {
    return standard_->RunAfter(when, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return standard_->Cancel(handle); }
  bool IsWorkerThread() override { return standard_->IsWorkerThread(); }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, Callback on_shutdown, const ee::EndpointConfig& config,
      std::unique_ptr<ee::MemoryAllocatorFactory> memory) override {
    return standard_->CreateListener(std::move(on_accept), std::move(on_shutdown), config,
                                     std::move(memory));
  }
  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const ee::EndpointConfig& config, ee::MemoryAllocator memory,
                           Duration timeout) override {
    return standard_->Connect(std::move(on_connect), address, config, std::move(memory), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return standard_->CancelConnect(handle); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return standard_->GetDNSResolver(options);
  }

 private:
  const std::shared_ptr<EventLoops> loops_;
  const std::shared_ptr<GrpcEngine> standard_ = ee::CreateEventEngine();
};

absl::Status ToStatus(const error_code& error) {
  return error ? absl::UnavailableError(error.message()) : absl::OkStatus();
}

GrpcEngine::ResolvedAddress ToAddress(const asio::ip::tcp::endpoint& endpoint) {
  return {endpoint.data(), static_cast<socklen_t>(endpoint.size())};
}

// A socket, and what gRPC has written that it has not yet taken.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(Socket socket) : socket(std::move(socket)) {}

  // Gives true if the write is done. Otherwise `on_written` is called when it is.
  bool Write(Callback on_written, ee::SliceBuffer& data) {
    const std::lock_guard lock(mutex_);
    data.MoveFirstNBytesIntoSliceBuffer(data.Length(), unsent_);
    if (!flush_due_) {
      const auto flush = [self = shared_from_this()] { self->Flush(); };
      if (socket.get_executor().running_in_this_thread()) {
        // The replies to requests that came together then take one system call.
        flush_due_ = true;
        FollowUp(flush);
      } else if (!SendWhatFits() || error_) {
        // Sending from this thread spares waking the socket's own, unless there is a wait.
        flush_due_ = true;
        asio::post(socket.get_executor(), flush);
      }
    }
    if (!error_ && unsent_.Length() <= kMostHeld) return true;
    on_written_ = std::move(on_written);
    return false;
  }

  Socket socket;
  ee::Slice room;  // For the next reads.

 private:
  // Gives false if there is more to send once the socket has room.
  bool SendWhatFits() {
    constexpr size_t kMostPieces = 64;  // Asio sends no more in one call.
    while (unsent_.Length() > 0 && !error_) {
      absl::InlinedVector<asio::const_buffer, kMostPieces> pieces;
      for (size_t i = 0; i < std::min(unsent_.Count(), kMostPieces); ++i) {
        pieces.emplace_back(unsent_[i].data(), unsent_[i].size());
      }
      error_code error;
      ee::SliceBuffer sent;
      unsent_.MoveFirstNBytesIntoSliceBuffer(socket.write_some(std::span(pieces), error), sent);
      if (error == asio::error::would_block) return false;
      error_ = error;
    }
    unsent_.Clear();
    return true;
  }

  void Flush() {
    std::unique_lock lock(mutex_);
    if (!SendWhatFits()) {
      socket.async_wait(Socket::wait_write,
                        [self = shared_from_this()](const error_code&) { self->Flush(); });
      return;
    }
    flush_due_ = false;
    Callback on_written = std::exchange(on_written_, nullptr);
    const absl::Status outcome = ToStatus(error_);
    lock.unlock();
    if (on_written) on_written(outcome);
  }

  std::mutex mutex_;
  ee::SliceBuffer unsent_;
  Callback on_written_;
  error_code error_;
  bool flush_due_ = false;
};

// gRPC calls it from any thread, with one read and one write at a time.
class SocketEndpoint final : public GrpcEngine::Endpoint {
 public:
  explicit SocketEndpoint(Socket socket)
      : connection_(std::make_shared<Connection>(std::move(socket))) {
    error_code ignored;  // A broken socket shows itself at the first read.
    std::ignore = connection_->socket.non_blocking(true, ignored);
    peer_ = ToAddress(connection_->socket.remote_endpoint(ignored));
    local_ = ToAddress(connection_->socket.local_endpoint(ignored));
  }

  // Closing fails the read and the write that are in flight.
  ~SocketEndpoint() override {
    asio::post(connection_->socket.get_executor(), [connection = connection_] {
      error_code ignored;
      std::ignore = connection->socket.close(ignored);
    });
  }

  bool Read(Callback on_read, ee::SliceBuffer* buffer, ReadArgs /*args*/) override {
    asio::post(connection_->socket.get_executor(), [connection = connection_,
                                                    on_read = std::move(on_read),
                                                    buffer]() mutable {
      if (connection->room.size() < kSmallestRead)
        connection->room = ee::Slice(grpc_slice_malloc_large(kBlockSize));
      const asio::mutable_buffer room(const_cast<uint8_t*>(connection->room.data()),
                                      connection->room.size());
      connection->socket.async_read_some(room, [connection, on_read = std::move(on_read), buffer](
                                                   const error_code& error, size_t size) mutable {
        buffer->Clear();
        if (size > 0) buffer->Append(connection->room.RefSubSlice(0, size));
        connection->room = connection->room.RefSubSlice(size, connection->room.size() - size);
        on_read(ToStatus(error));
      });
    });
    return false;
  }

  bool Write(Callback on_written, ee::SliceBuffer* data, WriteArgs /*args*/) override {
    return connection_->Write(std::move(on_written), *data);
  }

  const GrpcEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const GrpcEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  const std::shared_ptr<Connection> connection_;
  GrpcEngine::ResolvedAddress peer_;
  GrpcEngine::ResolvedAddress local_;
};

}  // namespace

void RunGrpcOn(std::shared_ptr<EventLoops> loops) {
  ee::SetDefaultEventEngine(std::make_shared<LoopEngine>(std::move(loops)));
}

std::unique_ptr<GrpcEngine::Endpoint> ToGrpcEndpoint(Socket socket) {
  return std::make_unique<SocketEndpoint>(std::move(socket));
}

}  // namespace sluice::transport
