#include "server/transport/port.h"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "server/common/log.h"
#include "server/transport/connections.h"
#include "server/transport/grpc_engine.h"
#include "server/transport/grpc_guard.h"
#include "server/transport/grpc_server.h"
#include "server/transport/http_connection.h"
#include "server/transport/tls.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

using Loop = std::shared_ptr<asio::io_context>;

constexpr std::string_view kHttp2Preface = "PRI ";
constexpr char kTlsHandshake = 0x16;
constexpr std::chrono::milliseconds kAcceptRetryDelay(100);

// Clients resolve "localhost" to either family, so both are served wherever the machine has them.
absl::StatusOr<std::vector<asio::ip::address>> Resolve(const std::string& host,
                                                       asio::io_context& io) {
  using asio::ip::address_v4;
  using asio::ip::address_v6;
  std::vector<asio::ip::address> addresses;
  if (host == "localhost") return addresses = {address_v4::loopback(), address_v6::loopback()};
  if (host == "0.0.0.0" || host == "::") return addresses = {address_v4::any(), address_v6::any()};
  error_code error;
  for (const auto& entry : tcp::resolver(io).resolve(host, "", tcp::resolver::passive, error)) {
    const asio::ip::address address = entry.endpoint().address();
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  if (error) return InvalidArgument("Cannot resolve the host '", host, "': ", error.message(), ".");
  return addresses;
}

class SharedPort final : public Port {
 public:
  SharedPort(Options options, const MethodTable& table)
      : options_(std::move(options)), table_(table) {}
  ~SharedPort() override {
    // gRPC needs the loops to shut down, so it goes first and outside the lock that they take.
    std::unique_ptr<GrpcServer> grpc;
    {
      const std::lock_guard lock(grpc_mutex_);
      grpc.swap(grpc_);
    }
    grpc.reset();
    loops_->Stop();
  }

  absl::Status Start() {
    if (!options_.tls_certificate_file.empty()) {
      ASSIGN_OR_RETURN(tls_, TlsRelay::Open(options_.tls_certificate_file, options_.tls_key_file));
    }
    ASSIGN_OR_RETURN(const auto addresses, Resolve(options_.host, *accepting_));
    ASSIGN_OR_RETURN(number_, Listen(addresses, options_.number, "--port"));
    if (options_.second_number != 0 && options_.second_number != number_)
      RETURN_IF_ERROR(Listen(addresses, options_.second_number, "--grpc-port").status());
    RunGrpcOn(loops_);
    ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(table_));
    asio::post(*accepting_, [this] {
      for (tcp::acceptor& acceptor : acceptors_) Accept(acceptor);
    });
    return absl::OkStatus();
  }

  uint16_t number() const override { return number_; }

 private:
  absl::StatusOr<uint16_t> Listen(const std::vector<asio::ip::address>& addresses, uint16_t wanted,
                                  std::string_view flag) {
    // A port that was free in the first family may be taken in the second.
    for (int tries = 0;; ++tries) {
      uint16_t number = wanted;
      const error_code error = TryToListen(addresses, number);
      if (!error) return number;
      if (wanted == 0 && error == asio::error::address_in_use && tries < 20) continue;
      return absl::FailedPreconditionError(absl::StrCat("Cannot listen on ", options_.host,
                                                        " port ", wanted, ": ", error.message(),
                                                        ". Choose another ", flag, " or --host."));
    }
  }

  error_code TryToListen(const std::vector<asio::ip::address>& addresses, uint16_t& number) {
    std::list<tcp::acceptor> opened;
    error_code error;
    for (const asio::ip::address& address : addresses) {
      try {
        const tcp::endpoint endpoint(address, number);
        tcp::acceptor acceptor(*accepting_, endpoint.protocol());
        acceptor.set_option(tcp::acceptor::reuse_address(true));
        if (address.is_v6()) acceptor.set_option(asio::ip::v6_only(true));
        acceptor.bind(endpoint);
        acceptor.listen();
        number = acceptor.local_endpoint().port();
        opened.push_back(std::move(acceptor));
      } catch (const boost::system::system_error& failure) {
        error = failure.code();
        if (error == asio::error::address_in_use) return error;
      }
    }
    if (opened.empty()) return error;
    acceptors_.splice(acceptors_.end(), opened);
    return {};
  }

  void Accept(tcp::acceptor& acceptor) {
    const Loop& loop = loops_->Next();
    acceptor.async_accept(*loop, [this, &acceptor, &loop](const error_code& error, Socket socket) {
      if (!error) {
        accepts_fail_ = false;
        auto client = std::make_unique<Client>(std::move(socket));
        client->seat = connections_->Admit(client->socket);
        AwaitFirstBytes(loop, std::move(client));
        Accept(acceptor);
        return;
      }
      if (!std::exchange(accepts_fail_, true))
        log::Warning(absl::StrCat("Cannot accept a connection: ", error.message(), "."));
      auto pause = std::make_shared<asio::steady_timer>(acceptor.get_executor(), kAcceptRetryDelay);
      pause->async_wait([this, &acceptor, pause](const error_code&) { Accept(acceptor); });
    });
  }

  void AwaitFirstBytes(const Loop& loop, std::unique_ptr<Client> client) {
    Socket& socket = client->socket;
    error_code ignored;  // A broken socket shows itself at the first read.
    std::ignore = socket.non_blocking(true, ignored);
    std::ignore = socket.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket.set_option(Socket::receive_low_watermark(kHttp2Preface.size()), ignored);
    socket.async_wait(Socket::wait_read,
                      [this, &loop, client = std::move(client)](const error_code&) {
                        HandOver(loop, std::move(*client));
                      });
  }

  void HandOver(const Loop& loop, Client client) {
    Socket& socket = client.socket;
    std::array<char, kHttp2Preface.size()> first{};
    error_code error;
    socket.receive(asio::buffer(first), Socket::message_peek, error);
    // A late event of a closed socket can wake the one that took its place.
    if (error == asio::error::would_block)
      return AwaitFirstBytes(loop, std::make_unique<Client>(std::move(client)));
    if (error || socket.set_option(Socket::receive_low_watermark(1), error)) return;
    if (first[0] == kTlsHandshake && tls_ != nullptr) {
      tls_->Serve(std::move(client));
    } else if (first[0] == kTlsHandshake) {
      log::Warning(
          "A client tried TLS. Use an insecure channel or http://, or start Sluice with --tls-cert "
          "and --tls-key.");
    } else if (std::string_view(first.data(), first.size()) == kHttp2Preface) {
      auto endpoint = ToGuardedEndpoint(std::move(client));
      const std::lock_guard lock(grpc_mutex_);
      if (endpoint != nullptr && grpc_ != nullptr) grpc_->Adopt(std::move(endpoint));
    } else {
      ServeHttp(loop, std::move(client), table_, options_.allowed_hosts);
    }
  }

  const Options options_;
  const MethodTable& table_;
  const std::shared_ptr<EventLoops> loops_ = std::make_shared<EventLoops>();
  const Loop accepting_ = loops_->Next();
  const std::shared_ptr<Connections> connections_ = std::make_shared<Connections>(accepting_);
  bool accepts_fail_ = false;
  std::unique_ptr<TlsRelay> tls_;
  std::mutex grpc_mutex_;
  std::unique_ptr<GrpcServer> grpc_;
  std::list<tcp::acceptor> acceptors_;
  uint16_t number_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Open(const Options& options, const MethodTable& table) {
  auto port = std::make_unique<SharedPort>(options, table);
  RETURN_IF_ERROR(port->Start());
  return port;
}

}  // namespace sluice::transport
