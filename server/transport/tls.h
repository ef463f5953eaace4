#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "server/transport/connections.h"

namespace sluice::transport {

// Serves clients that cannot be told to use plaintext. Each connection is decrypted and relayed to
// the address that it came in on, so nothing else in the server knows of TLS.
class TlsRelay {
 public:
  // Both files are PEM.
  static absl::StatusOr<std::unique_ptr<TlsRelay>> Open(const std::string& certificate_file,
                                                        const std::string& key_file);
  virtual ~TlsRelay() = default;

  // Runs on the socket's loop. The connection may outlive this object.
  virtual void Serve(Client client) = 0;
};

}  // namespace sluice::transport
