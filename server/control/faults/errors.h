#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "server/control/faults/api_methods.h"

// Injected errors, in the forms that production gives them.
namespace sluice::control::faults {

// `message` replaces the usual text, unless it is empty.
absl::Status QuotaExhausted(const ApiMethod& method, std::string_view resource,
                            std::string_view message);

// As BigQuery's REST API reports it.
transport::HttpResponse ToBigQueryError(const absl::Status& error);

// Whether AppendRows gives this error in a response, and keeps the connection.
bool FailsOneAppend(const absl::Status& error);
// That response, serialized.
std::string ToAppendResponse(const absl::Status& error, std::string_view stream);

}  // namespace sluice::control::faults
