#include "server/transport/grpc_calls.h"

#include <atomic>
#include <deque>
#include <optional>

#include <absl/strings/ascii.h>
#include <google/rpc/status.pb.h>
#include <grpcpp/server_context.h>

#include "server/common/log.h"
#include "server/transport/errors.h"

namespace sluice::transport {
namespace {

// Far above the limits of the services, which refuse a request in their own words.
constexpr size_t kLargestMessage = 64 << 20;

grpc::Slice Flatten(const grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  // Dumping fails only for an absent message, which reads as an empty one.
  if (!buffer.TrySingleSlice(&slice).ok()) std::ignore = buffer.DumpToSingleSlice(&slice);
  return slice;
}

std::string_view View(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

grpc::ByteBuffer ToBuffer(std::string bytes) {
  auto* const owner = new std::string(std::move(bytes));
  const grpc::Slice slice(
      owner->data(), owner->size(), [](void* done) { delete static_cast<std::string*>(done); },
      owner);
  return {&slice, 1};
}

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  log::Debug(
      absl::StrCat("gRPC error ", absl::StatusCodeToString(status.code()), ": ", status.message()));
  const google::rpc::Status wire = ToWireStatus(status);
  for (const google::protobuf::Any& detail : wire.details()) {
    // A service's own details also travel bare, which is the only form that Node's client reads.
    const std::string type = detail.type_url().substr(detail.type_url().rfind('/') + 1);
    if (!type.starts_with("google.rpc.")) {
      context.AddTrailingMetadata(absl::AsciiStrToLower(type) + "-bin", detail.value());
    }
  }
  return {static_cast<grpc::StatusCode>(wire.code()), wire.message(),
          wire.details().empty() ? "" : wire.SerializeAsString()};
}

class GrpcUnaryCall final : public UnaryCall {
 public:
  GrpcUnaryCall(grpc::CallbackServerContext& context, grpc::ServerUnaryReactor& reactor,
                const grpc::ByteBuffer& request, grpc::ByteBuffer& response)
      : context_(context), reactor_(reactor), request_(Flatten(request)), response_(response) {}
  ~GrpcUnaryCall() override {
    if (!replied_) Reply(ShuttingDown());
  }

  bool from_client() const override { return true; }
  std::string_view request() const override { return View(request_); }

  void Reply(absl::StatusOr<std::string> response) override {
    if (replied_.exchange(true)) return;
    stopwatch.Stop();
    const grpc::Status status = ToGrpcStatus(response.status(), context_);
    if (response.ok()) response_ = ToBuffer(*std::move(response));
    reactor_.Finish(status);
  }

 private:
  // gRPC keeps what these refer to until the reply.
  grpc::CallbackServerContext& context_;
  grpc::ServerUnaryReactor& reactor_;
  const grpc::Slice request_;
  grpc::ByteBuffer& response_;
  std::atomic<bool> replied_ = false;
};

struct UnaryReactor final : grpc::ServerUnaryReactor {
  void OnCancel() override {
    if (const auto waiting = call.lock()) {
      waiting->Cancel();
      waiting->Reply(absl::CancelledError());
    }
  }
  void OnDone() override { delete this; }

  std::weak_ptr<UnaryCall> call;
};

// gRPC allows one read and one write in flight, and nothing after Finish; this keeps to that.
class GrpcStream final : public Stream {
 public:
  explicit GrpcStream(grpc::CallbackServerContext& context) : context_(context) {}

  GrpcBidiReactor* Bind(std::shared_ptr<GrpcStream> self) {
    reactor_.stream = std::move(self);
    return &reactor_;
  }

  void Start(std::shared_ptr<StreamHandler> handler) override {
    const std::lock_guard calling(handler_mutex_);
    if (closed_) {
      handler->OnClosed();
      return;
    }
    handler_ = std::move(handler);
    Read();
  }

  void Read() override {
    const std::lock_guard lock(mutex_);
    if (!outcome_ && !std::exchange(reading_, true)) reactor_.StartRead(&incoming_);
  }

  void Write(std::string response) override {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    outgoing_.push_back(ToBuffer(std::move(response)));
    if (outgoing_.size() == 1) reactor_.StartWrite(&outgoing_.front());
  }

  void Finish(absl::Status status) override {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    outcome_ = ToGrpcStatus(status, context_);
    if (outgoing_.empty()) reactor_.Finish(*outcome_);
  }

 private:
  struct Reactor final : GrpcBidiReactor {
    void OnReadDone(bool ok) override { stream->OnReadDone(ok); }
    void OnWriteDone(bool ok) override { stream->OnWriteDone(ok); }
    void OnCancel() override { stream->Finish(absl::CancelledError()); }
    void OnDone() override { std::exchange(stream, nullptr)->OnDone(); }

    std::shared_ptr<GrpcStream> stream;  // Keeps the stream, and so this, until gRPC is done.
  };

  void OnReadDone(bool ok) {
    const std::lock_guard calling(handler_mutex_);
    if (incoming_.Length() > kLargestMessage) {
      Finish(PayloadTooLarge(kLargestMessage));
    } else if (ok) {
      request_ = Flatten(incoming_);
    }
    incoming_.Clear();
    {
      const std::lock_guard lock(mutex_);
      if (outcome_) return;
      reading_ = !ok;  // Nothing follows the end of the requests.
    }
    if (ok) {
      handler_->OnRequest(View(request_));
    } else if (!context_.IsCancelled()) {
      handler_->OnHalfClose();
    }
  }

  void OnWriteDone(bool ok) {
    {
      const std::lock_guard lock(mutex_);
      outgoing_.pop_front();
      if (!ok) {
        outgoing_.clear();
        outcome_ = grpc::Status::CANCELLED;
      }
      if (!outgoing_.empty()) {
        reactor_.StartWrite(&outgoing_.front());
        return;
      }
      if (outcome_) {
        reactor_.Finish(*outcome_);
        return;
      }
    }
    const std::lock_guard calling(handler_mutex_);
    if (handler_ != nullptr) handler_->OnDrained();
  }

  void OnDone() {
    const std::lock_guard calling(handler_mutex_);
    closed_ = true;
    if (const auto handler = std::exchange(handler_, nullptr)) handler->OnClosed();
  }

  grpc::CallbackServerContext& context_;
  Reactor reactor_;

  std::mutex handler_mutex_;  // Held during the handler's callbacks; taken before `mutex_`.
  std::shared_ptr<StreamHandler> handler_;
  grpc::ByteBuffer incoming_;
  grpc::Slice request_;
  bool closed_ = false;

  std::mutex mutex_;
  std::deque<grpc::ByteBuffer> outgoing_;  // The front is being written.
  std::optional<grpc::Status> outcome_;
  bool reading_ = false;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnaryCall(grpc::CallbackServerContext& context,
                                         const grpc::ByteBuffer& request,
                                         grpc::ByteBuffer& response, const UnaryHandler& handler) {
  auto* const reactor = new UnaryReactor();
  if (request.Length() > kLargestMessage) {
    reactor->Finish(ToGrpcStatus(PayloadTooLarge(kLargestMessage), context));
    return reactor;
  }
  auto call = std::make_shared<GrpcUnaryCall>(context, *reactor, request, response);
  reactor->call = call;
  handler(std::move(call));
  return reactor;
}

GrpcBidiReactor* StartStream(grpc::CallbackServerContext& context, const StreamOpener& opener) {
  auto stream = std::make_shared<GrpcStream>(context);
  GrpcBidiReactor* const reactor = stream->Bind(stream);
  opener(std::move(stream));
  return reactor;
}

}  // namespace sluice::transport
