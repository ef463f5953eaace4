#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "server/common/avro/schema.h"

namespace sluice::avro {

// A datum of Avro's JSON encoding in the binary one.
absl::StatusOr<std::string> JsonToBinary(const Node& type, std::string_view datum);

}  // namespace sluice::avro
