#include "server/transport/errors.h"

#include <absl/strings/escaping.h>
#include <google/protobuf/util/json_util.h>
#include <google/rpc/status.pb.h>
#include <nlohmann/json.hpp>
#include <utf8_validity.h>

#include "server/common/abridge.h"
#include "server/common/status.h"

namespace sluice::transport {
namespace {

// Clients accept 8 KiB of trailers, and the message travels there twice, once percent-encoded.
constexpr size_t kLongestMessage = 1500;

std::string FitMessage(std::string_view message) {
  if (utf8_range::IsStructurallyValid(message)) return Abridge(message, kLongestMessage);
  return Abridge(absl::CHexEscape(message), kLongestMessage);
}

int HttpStatus(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kFailedPrecondition:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kAlreadyExists:
    case kAborted:
      return 409;
    case kResourceExhausted:
      return 429;
    case kCancelled:
      return 499;
    case kUnimplemented:
      return 501;
    case kUnavailable:
      return 503;
    case kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace

google::rpc::Status ToWireStatus(const absl::Status& status) {
  google::rpc::Status wire;
  wire.set_code(status.raw_code());
  wire.set_message(FitMessage(status.message()));
  status.ForEachPayload([&wire](std::string_view type_url, const absl::Cord& payload) {
    google::protobuf::Any& detail = *wire.add_details();
    detail.set_type_url(type_url);
    detail.set_value(std::string(payload));
  });
  return wire;
}

HttpResponse ToHttpResponse(const absl::Status& status) {
  const google::rpc::Status wire = ToWireStatus(status);
  const int code = HttpStatus(status.code());
  nlohmann::ordered_json error = {{"code", code},
                                  {"message", wire.message()},
                                  {"status", absl::StatusCodeToString(status.code())}};
  for (const google::protobuf::Any& detail : wire.details()) {
    std::string json;
    if (google::protobuf::util::MessageToJsonString(detail, &json).ok()) {
      error["details"].push_back(nlohmann::ordered_json::parse(json));
    }
  }
  return {code, nlohmann::ordered_json{{"error", std::move(error)}}.dump()};
}

absl::Status PayloadTooLarge(size_t limit) {
  return InvalidArgument("Request payload size exceeds the limit: ", limit, " bytes.");
}

absl::Status ShuttingDown() { return absl::UnavailableError("The server is shutting down."); }

}  // namespace sluice::transport
