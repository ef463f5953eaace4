#pragma once

#include <memory>

#include <absl/status/statusor.h>
#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>
#include <grpcpp/support/byte_buffer.h>

#include "server/transport/connections.h"

namespace google::rpc {
class Status;
}

// The limits that gRPC does not keep in time. It checks a message's size only once it holds all of
// it, inflates without bound, and sends trailers that the client will refuse.
namespace sluice::transport {

// As ToGrpcEndpoint, but gRPC gathers no more of a message than shows it to be too large. Null if
// the client was not admitted, and has been told so.
std::unique_ptr<grpc_event_engine::experimental::EventEngine::Endpoint> ToGuardedEndpoint(
    Client client);

// A request's bytes in one piece, decompressed. gRPC's own decompression must be switched off.
absl::StatusOr<grpc::Slice> ReadMessage(const grpc_byte_buffer* buffer);
absl::StatusOr<grpc::Slice> ReadMessage(const grpc::ByteBuffer& buffer);

// Leaves out an ErrorInfo's metadata if the client of `call` has no room for it, since it
// would otherwise see a failure of the transport in place of the error.
void FitToClient(google::rpc::Status& status, grpc_call* call);

}  // namespace sluice::transport
