#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/transport/connections.h"
#include "server/transport/method_table.h"

namespace sluice::transport {

// Serves HTTP/1.1 on a connection until it closes. One thread runs `io`, the socket's context; a
// call that is answered late keeps it alive. The last two arguments outlive that thread.
void ServeHttp(std::shared_ptr<boost::asio::io_context> io, Client client, const MethodTable& table,
               const std::vector<std::string>& allowed_hosts);

}  // namespace sluice::transport
