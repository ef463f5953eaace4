#include "server/transport/grpc_engine.h"

#include <span>

#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <grpc/event_engine/slice_buffer.h>

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
namespace ee = grpc_event_engine::experimental;
using boost::system::error_code;
using Callback = absl::AnyInvocable<void(absl::Status)>;

// Reads fill one block bit by bit, and gRPC keeps references to the bits.
constexpr size_t kBlockSize = 128 << 10;
constexpr size_t kSmallestRead = 16 << 10;

using Task = absl::AnyInvocable<void()>;
thread_local std::vector<Task>* follow_ups = nullptr;

// Runs `first`, and then what it hands to the engine, sparing those a turn of the event loop. A
// busy stream still lets other connections in, because each of its reads and writes takes such a
// turn.
template <typename Function>
void RunWithFollowUps(Function&& first) {
  std::vector<Task> tasks;
  follow_ups = &tasks;
  first();
  for (size_t next = 0; next < tasks.size(); ++next) std::exchange(tasks[next], nullptr)();
  follow_ups = nullptr;
}

// gRPC's own engine keeps its timers, and all else that is not on the path of a call.
class LoopEngine final : public GrpcEngine {
 public:
  explicit LoopEngine(std::shared_ptr<EventLoops> loops) : loops_(std::move(loops)) {}

  void Run(Closure* closure) override {
    Run([closure] { closure->Run(); });
  }
  void Run(Task task) override {
    if (follow_ups != nullptr) {
      follow_ups->push_back(std::move(task));
    } else {
      asio::post(loops_->Nearest(), [task = std::move(task)]() mutable { RunWithFollowUps(task); });
    }
  }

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

// gRPC calls it from any thread, with one read and one write at a time. A write that need not wait
// is made on that thread, to spare waking another; all else is done on the socket's own loop.
class SocketEndpoint final : public GrpcEngine::Endpoint {
 public:
  explicit SocketEndpoint(Socket socket) : state_(std::make_shared<State>(std::move(socket))) {
    error_code ignored;  // A broken socket shows itself at the first read.
    std::ignore = state_->socket.non_blocking(true, ignored);
    peer_ = ToAddress(state_->socket.remote_endpoint(ignored));
    local_ = ToAddress(state_->socket.local_endpoint(ignored));
  }

  // Closing fails the read and the write that are in flight.
  ~SocketEndpoint() override {
    asio::post(state_->socket.get_executor(), [state = state_] {
      error_code ignored;
      std::ignore = state->socket.close(ignored);
    });
  }

  bool Read(Callback on_read, ee::SliceBuffer* buffer, ReadArgs /*args*/) override {
    asio::post(state_->socket.get_executor(), [state = state_, on_read = std::move(on_read),
                                               buffer]() mutable {
      if (state->room.size() < kSmallestRead)
        state->room = ee::Slice(grpc_slice_malloc_large(kBlockSize));
      const asio::mutable_buffer room(const_cast<uint8_t*>(state->room.data()), state->room.size());
      state->socket.async_read_some(room, [state, on_read = std::move(on_read), buffer](
                                              const error_code& error, size_t size) mutable {
        buffer->Clear();
        if (size > 0) buffer->Append(state->room.RefSubSlice(0, size));
        state->room = state->room.RefSubSlice(size, state->room.size() - size);
        RunWithFollowUps([&] { on_read(ToStatus(error)); });
      });
    });
    return false;
  }

  bool Write(Callback on_written, ee::SliceBuffer* data, WriteArgs /*args*/) override {
    // On the loop, waiting a turn lets the replies to requests that came together leave together.
    if (!state_->socket.get_executor().running_in_this_thread()) {
      error_code full_or_broken;  // The write below then waits, or reports the error.
      ee::SliceBuffer sent;
      data->MoveFirstNBytesIntoSliceBuffer(
          state_->socket.write_some(state_->PiecesOf(*data), full_or_broken), sent);
      if (data->Length() == 0) return true;
    }
    asio::dispatch(state_->socket.get_executor(),
                   [state = state_, on_written = std::move(on_written), data]() mutable {
                     const auto all_at_once = [](const error_code& error, size_t) {
                       return error ? 0 : SIZE_MAX;
                     };
                     asio::async_write(state->socket, state->PiecesOf(*data), all_at_once,
                                       [state, on_written = std::move(on_written)](
                                           const error_code& error, size_t) mutable {
                                         RunWithFollowUps([&] { on_written(ToStatus(error)); });
                                       });
                   });
    return false;
  }

  const GrpcEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const GrpcEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  struct State {
    std::span<const asio::const_buffer> PiecesOf(ee::SliceBuffer& data) {
      pieces.clear();
      for (size_t i = 0; i < data.Count(); ++i) pieces.emplace_back(data[i].data(), data[i].size());
      return pieces;
    }

    Socket socket;
    ee::Slice room;
    std::vector<asio::const_buffer> pieces;
  };

  const std::shared_ptr<State> state_;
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
