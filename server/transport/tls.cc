#include "server/transport/tls.h"

#include <array>
#include <string_view>
#include <type_traits>

#include <absl/strings/str_cat.h>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>

#include "server/common/log.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// HTTP/2 here is gRPC alone, so a client that can speak either is given HTTP/1.1.
int ChooseProtocol(SSL* /*connection*/, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned int offered_size, void* /*context*/) {
  static constexpr std::string_view kOurs = "\x08http/1.1\x02h2";
  const int outcome = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                            reinterpret_cast<const unsigned char*>(kOurs.data()),
                                            kOurs.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Client client, asio::ssl::context& context)
      : server_(client.socket.get_executor()),
        client_(std::move(client.socket), context),
        seat_(std::move(client.seat)) {}

  void Start() {
    client_.async_handshake(
        asio::ssl::stream_base::server,
        [self = shared_from_this()](const error_code& error) { self->OnHandshake(error); });
  }

 private:
  using Buffer = std::array<char, 64 << 10>;

  void OnHandshake(error_code error) {
    if (error) {
      log::Warning(absl::StrCat("A TLS handshake failed: ", error.message(),
                                ". Does the client trust the certificate of --tls-cert?"));
      return;
    }
    const asio::ip::tcp::endpoint port = client_.next_layer().local_endpoint(error);
    if (error) return;
    // From here on the inner connection is watched, and its end ends this one.
    seat_->Busy();
    server_.async_connect(port, [self = shared_from_this()](error_code failure) {
      if (failure || self->server_.set_option(asio::ip::tcp::no_delay(true), failure)) return;
      self->seat_->RelayFrom(self->server_.local_endpoint(failure));
      self->Copy(self->client_, self->server_, self->requests_);
      self->Copy(self->server_, self->client_, self->responses_);
    });
  }

  // The end of one direction is passed on and the other runs out, so that no reply is lost.
  template <typename From, typename To>
  void Copy(From& from, To& to, Buffer& buffer) {
    from.async_read_some(asio::buffer(buffer), [self = shared_from_this(), &from, &to, &buffer](
                                                   error_code error, size_t size) {
      constexpr bool kToClient = std::is_same_v<From, Socket>;
      if (error) {
        if (kToClient) self->seat_->AwaitClient();
        std::ignore = to.lowest_layer().shutdown(Socket::shutdown_send, error);
        return;
      }
      if (kToClient) self->seat_->Idle();
      asio::async_write(to, asio::buffer(buffer, size),
                        [self, &from, &to, &buffer](error_code failure, size_t /*size*/) {
                          if (failure) {
                            std::ignore =
                                from.lowest_layer().shutdown(Socket::shutdown_both, failure);
                            if (kToClient) std::ignore = from.lowest_layer().close(failure);
                          } else {
                            if (kToClient) self->seat_->Busy();
                            self->Copy(from, to, buffer);
                          }
                        });
    });
  }

  Socket server_;
  asio::ssl::stream<Socket> client_;
  const std::unique_ptr<Connections::Seat> seat_;
  Buffer requests_{};
  Buffer responses_{};
};

class Relay final : public TlsRelay {
 public:
  absl::Status Load(const std::string& certificate_file, const std::string& key_file) {
    error_code error;
    if (context_.use_certificate_chain_file(certificate_file, error)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--tls-cert ", certificate_file, " is not a PEM certificate: ", error.message(), "."));
    }
    // OpenSSL would otherwise ask the terminal for the password of an encrypted key.
    context_.set_password_callback([](size_t, auto) { return std::string(); });
    if (context_.use_private_key_file(key_file, asio::ssl::context::pem, error) ||
        SSL_CTX_check_private_key(context_.native_handle()) != 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--tls-key ", key_file, " is not the unencrypted PEM key of ", certificate_file, "."));
    }
    SSL_CTX_set_alpn_select_cb(context_.native_handle(), ChooseProtocol, nullptr);
    return absl::OkStatus();
  }

  void Serve(Client client) override {
    std::make_shared<Connection>(std::move(client), context_)->Start();
  }

 private:
  asio::ssl::context context_{asio::ssl::context::tls_server};
};

}  // namespace

absl::StatusOr<std::unique_ptr<TlsRelay>> TlsRelay::Open(const std::string& certificate_file,
                                                         const std::string& key_file) {
  auto relay = std::make_unique<Relay>();
  if (absl::Status loaded = relay->Load(certificate_file, key_file); !loaded.ok()) return loaded;
  return relay;
}

}  // namespace sluice::transport
