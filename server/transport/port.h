#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/transport/method_table.h"

namespace sluice::transport {

// The one TCP port. The first bytes of a connection decide whether it is gRPC or HTTP/1.1.
// Destroying it stops serving.
class Port {
 public:
  struct Options {
    std::string host = "localhost";
    uint16_t number = 8085;  // 0 picks a free one.
    std::vector<std::string> allowed_hosts;
    uint16_t second_number = 0;        // If not 0, a further port that serves the same.
    std::string tls_certificate_file;  // With these two, TLS is served as well as plaintext.
    std::string tls_key_file;
  };

  // `table` outlives the port.
  static absl::StatusOr<std::unique_ptr<Port>> Open(const Options& options,
                                                    const MethodTable& table);
  virtual ~Port() = default;

  virtual uint16_t number() const = 0;
};

}  // namespace sluice::transport
