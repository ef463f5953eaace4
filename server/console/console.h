#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/transport/method_table.h"

// The web page in page/, which is a client of the same REST calls that anyone may make.
namespace sluice::console {

void Register(transport::MethodTable& table);

// Where a browser on this machine finds it, for a server that listens on `host`.
std::string Address(std::string_view host, uint16_t port);

}  // namespace sluice::console
