#include "server/transport/grpc_server.h"

#include <chrono>
#include <climits>
#include <list>

#include <google/protobuf/descriptor.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>

#include "server/common/log.h"
#include "server/transport/errors.h"
#include "server/transport/grpc_calls.h"
#include "server/transport/payload.h"

namespace sluice::transport {
namespace {

using grpc::ByteBuffer;

constexpr std::chrono::milliseconds kShutdownGrace(100);
constexpr int kMostCallsPerConnection = 10'000;

// Registers methods as generated code does. Unlike the generic service, this shows them to
// reflection, and a unary call takes one round through gRPC's threads.
class TableService final : public grpc::Service {
 public:
  void Add(const MethodTable::Method& method) {
    using grpc::internal::RpcMethod;
    const std::string& path = paths_.emplace_back(absl::StrCat(
        "/", method.descriptor->service()->full_name(), "/", method.descriptor->name()));
    const int index = static_cast<int>(paths_.size()) - 1;
    const std::string note = "gRPC " + path;
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), method.unary ? RpcMethod::NORMAL_RPC : RpcMethod::BIDI_STREAMING, nullptr));
    if (method.unary) {
      MarkMethodRawCallback(index, NewUnaryHandler([&method, note](auto call) {
                              log::Debug(note);
                              method.unary(std::move(call));
                            }));
    } else {
      MarkMethodRawCallback(index, new grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(
                                       [&method, note](grpc::CallbackServerContext* context) {
                                         log::Debug(note);
                                         return StartStream(*context, method.stream);
                                       }));
    }
  }

 private:
  std::list<std::string> paths_;  // gRPC keeps pointers into these.
};

class UnknownMethods final : public grpc::CallbackGenericService {
  GrpcBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    return StartStream(*context, [context](const std::shared_ptr<Stream>& stream) {
      stream->Finish(NotSupported(context->method()));
    });
  }
};

class PassiveServer final : public GrpcServer {
 public:
  ~PassiveServer() override {
    // Calls still open after the grace see their connection close, which clients read as
    // UNAVAILABLE.
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  absl::Status Serve(const MethodTable& table) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // Sizes are checked where requests are read: gRPC would say RESOURCE_EXHAUSTED, which clients
    // retry.
    builder.SetMaxReceiveMessageSize(-1);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, int{kLargestHeaders});
    builder.AddChannelArgument(GRPC_ARG_ABSOLUTE_MAX_METADATA_SIZE, int{kLargestHeaders});
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsPerConnection);
    // Clients ping as often as they like, with or without a call open.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
    // Reflection is a synchronous service, whose thread would otherwise wake every few seconds.
    builder.SetSyncServerOption(grpc::ServerBuilder::CQ_TIMEOUT_MSEC, INT_MAX);

    for (const auto& [name, method] : table.methods()) {
      services_[std::string(method.descriptor->service()->full_name())].Add(method);
    }
    for (auto& [name, service] : services_) builder.RegisterService(&service);
    builder.RegisterCallbackGenericService(&unknown_methods_);
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), listener_);

    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC could not start.");
    for (const auto& [name, service] : services_) {
      server_->GetHealthCheckService()->SetServingStatus(name, true);
    }
    return absl::OkStatus();
  }

  void Adopt(
      std::unique_ptr<grpc_event_engine::experimental::EventEngine::Endpoint> connection) override {
    if (const absl::Status adopted = listener_->AcceptConnectedEndpoint(std::move(connection));
        !adopted.ok()) {
      log::Error(absl::StrCat("gRPC refused a connection: ", adopted.message()));
    }
  }

 private:
  std::map<std::string, TableService> services_;
  UnknownMethods unknown_methods_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const MethodTable& table) {
  auto server = std::make_unique<PassiveServer>();
  RETURN_IF_ERROR(server->Serve(table));
  return server;
}

}  // namespace sluice::transport
