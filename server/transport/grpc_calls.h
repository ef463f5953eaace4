#pragma once

#include <memory>

#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include "server/transport/method_table.h"

namespace grpc {
class CallbackServerContext;
}

// gRPC's calls, presented to services as UnaryCall and Stream.
namespace sluice::transport {

using GrpcBidiReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

grpc::internal::MethodHandler* NewUnaryHandler(UnaryHandler handler);

GrpcBidiReactor* StartStream(grpc::CallbackServerContext& context, const StreamOpener& opener);

}  // namespace sluice::transport
