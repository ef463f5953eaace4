#include "server/control/faults/errors.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <google/rpc/error_details.pb.h>
#include <google/rpc/status.pb.h>
#include <nlohmann/json.hpp>

#include "server/common/project_number.h"
#include "server/common/wire.h"
#include "server/transport/errors.h"

namespace sluice::control::faults {
namespace {

struct Quota {
  std::string_view metric;
  std::string_view title;
};

Quota PubSubQuotaOf(std::string_view method) {
  if (method == "Publish") return {"regionalpublisher", "Publisher throughput"};
  if (method == "Pull") return {"regionalsubscriber", "Pull subscriber throughput"};
  if (method == "StreamingPull") {
    return {"regionalstreamingpullsubscriber", "StreamingPull subscriber throughput"};
  }
  if (method == "Acknowledge" || method == "ModifyAckDeadline") {
    return {"regionalacknowledger", "Acknowledger throughput"};
  }
  return {"administrator", "Administrator operations"};
}

absl::Status PubSubQuotaExhausted(std::string_view method, std::string_view project,
                                  std::string_view message) {
  constexpr std::string_view kService = "pubsub.googleapis.com";
  const Quota quota = PubSubQuotaOf(method);
  google::rpc::ErrorInfo info;
  info.set_reason("RATE_LIMIT_EXCEEDED");
  info.set_domain("googleapis.com");
  auto& metadata = *info.mutable_metadata();
  metadata["service"] = kService;
  metadata["consumer"] = "projects/" + ProjectNumber(project);
  metadata["quota_metric"] = absl::StrCat(kService, "/", quota.metric);
  metadata["quota_limit"] = absl::StrCat(quota.metric, "PerMinutePerProject");
  const std::string usual =
      absl::StrCat("Quota exceeded for quota metric '", quota.title, "' and limit '", quota.title,
                   " per minute' of service '", kService,
                   "' for consumer 'project_number:", ProjectNumber(project), "'.");
  return WithDetail(absl::ResourceExhaustedError(message.empty() ? usual : message), info);
}

std::string_view BigQueryReasonOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kFailedPrecondition:
    case kOutOfRange:
      return "invalid";
    case kUnauthenticated:
      return "authError";
    case kPermissionDenied:
      return "accessDenied";
    case kNotFound:
      return "notFound";
    case kAlreadyExists:
      return "duplicate";
    case kAborted:
      return "aborted";
    case kResourceExhausted:
      return "rateLimitExceeded";
    case kCancelled:
      return "stopped";
    case kUnimplemented:
      return "notImplemented";
    case kUnavailable:
    case kDeadlineExceeded:
      return "backendError";
    default:
      return "internalError";
  }
}

}  // namespace

absl::Status QuotaExhausted(const ApiMethod& method, std::string_view resource,
                            std::string_view message) {
  const std::vector<std::string_view> parts = absl::StrSplit(resource, absl::MaxSplits('/', 2));
  const std::string_view project = parts.size() > 1 ? parts[1] : "";
  if (!absl::StrContains(method.full_name, "bigquery.")) {
    return PubSubQuotaExhausted(method.name, project, message);
  }
  if (!message.empty()) return absl::ResourceExhaustedError(message);
  if (method.kind == ApiMethod::Kind::kBigQueryRest) {
    return absl::ResourceExhaustedError(
        "Exceeded rate limits: too many api requests per user per method for this user_method (" +
        method.name + ").");
  }
  // Go's writer retries an append only if the text starts like this.
  return absl::ResourceExhaustedError(absl::StrCat(
      "Exceeds '", method.name, method.name == "AppendRows" ? " throughput" : " requests",
      "' quota, user_id: ", project, " (status: INSUFFICIENT_TOKENS). Entity: ", resource));
}

transport::HttpResponse ToBigQueryError(const absl::Status& error) {
  transport::HttpResponse response = transport::ToHttpResponse(error);
  auto body = nlohmann::ordered_json::parse(response.body);
  const nlohmann::ordered_json detail = {
      {"message", body["error"]["message"]},
      {"domain", absl::IsResourceExhausted(error) ? "usageLimits" : "global"},
      {"reason", BigQueryReasonOf(error.code())}};
  body["error"]["errors"].push_back(detail);
  response.body = body.dump();
  return response;
}

// These are the codes that AppendRowsResponse lists for its `error`.
bool FailsOneAppend(const absl::Status& error) {
  return absl::IsInvalidArgument(error) || absl::IsAlreadyExists(error) ||
         absl::IsOutOfRange(error) || absl::IsAborted(error) || absl::IsInternal(error);
}

std::string ToAppendResponse(const absl::Status& error, std::string_view stream) {
  constexpr uint32_t kError = 2;
  constexpr uint32_t kWriteStream = 5;
  std::string response;
  wire::AppendBytesField(response, kError, transport::ToWireStatus(error).SerializeAsString());
  wire::AppendBytesField(response, kWriteStream, stream);
  return response;
}

}  // namespace sluice::control::faults
