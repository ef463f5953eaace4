#include "server/transport/http_connection.h"

#include <atomic>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "server/common/log.h"
#include "server/common/temporary_file.h"
#include "server/transport/browser_guard.h"
#include "server/transport/errors.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;

constexpr size_t kLargestBody = 64 << 20;  // Before and after decompression.
constexpr size_t kLargestHeader = 64 << 10;
constexpr size_t kReadSize = 64 << 10;
constexpr std::chrono::seconds kLongestDiscard(10);

absl::StatusOr<std::string> Gunzip(std::string_view compressed) {
  google::protobuf::io::ArrayInputStream source(compressed.data(),
                                                static_cast<int>(compressed.size()));
  google::protobuf::io::GzipInputStream inflated(&source);
  std::string text;
  const void* chunk = nullptr;
  for (int size = 0; inflated.Next(&chunk, &size);) {
    if (text.size() + size > kLargestBody) return PayloadTooLarge(kLargestBody);
    text.append(static_cast<const char*>(chunk), size);
  }
  if (inflated.ZlibErrorCode() < 0) return InvalidArgument("The request body is not valid gzip.");
  return text;
}

// A request's body, in the form that Beast asks for. An upload's goes to disk as it arrives.
struct Body {
  // NOLINTBEGIN(readability-identifier-naming)
  struct value_type {
    std::string text;
    std::shared_ptr<TemporaryFile> file;
    absl::Status refusal;
  };

  class reader {
   public:
    template <typename Header>
    reader(Header& /*header*/, value_type& body) : body_(body) {}

    void init(const boost::optional<uint64_t>& length, error_code& /*error*/) {
      if (!body_.file) body_.text.reserve(length.value_or(0));
    }

    template <typename Buffers>
    size_t put(const Buffers& buffers, error_code& error) {
      for (const asio::const_buffer buffer : boost::beast::buffers_range_ref(buffers)) {
        const std::string_view bytes(static_cast<const char*>(buffer.data()), buffer.size());
        if (body_.file) {
          body_.refusal.Update(body_.file->Append(bytes));
        } else if (body_.text.append(bytes).size() > kLargestBody) {
          body_.refusal = PayloadTooLarge(kLargestBody);
        }
      }
      if (!body_.refusal.ok()) error = http::error::body_limit;
      return asio::buffer_size(buffers);
    }

    void finish(error_code& /*error*/) {}

   private:
    value_type& body_;
  };
  // NOLINTEND(readability-identifier-naming)
};

absl::Status PrepareBody(http::request_parser<Body>& parser) {
  if (parser.get().target().starts_with("/upload/")) {
    ASSIGN_OR_RETURN(parser.get().body().file, TemporaryFile::Create());
  } else if (parser.content_length().value_or(0) > kLargestBody) {
    return PayloadTooLarge(kLargestBody);
  }
  return absl::OkStatus();
}

absl::StatusOr<HttpRequest> Convert(http::request<Body> message) {
  HttpRequest request{.upload = std::move(message.body().file)};
  for (const auto& header : message) {
    request.headers[absl::AsciiStrToLower(std::string_view(header.name_string()))] = header.value();
  }
  const std::string_view method_override = message["X-HTTP-Method-Override"];
  const bool overridden = message.method() == http::verb::post && !method_override.empty();
  request.method = overridden ? method_override : std::string_view(message.method_string());
  if (request.method == "HEAD") request.method = "GET";

  const std::pair<std::string_view, std::string_view> target =
      absl::StrSplit(std::string_view(message.target()), absl::MaxSplits('?', 1));
  request.path = target.first;
  const std::string query = absl::StrReplaceAll(target.second, {{"+", " "}});
  for (const std::string_view parameter : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(parameter, absl::MaxSplits('=', 1));
    request.query.emplace(PercentDecode(parts.first), PercentDecode(parts.second));
  }

  const std::string encoding =
      absl::AsciiStrToLower(std::string_view(message[http::field::content_encoding]));
  if (encoding == "gzip" && !request.upload) {
    ASSIGN_OR_RETURN(request.body, Gunzip(message.body().text));
  } else if (encoding.empty() || encoding == "identity" || encoding == "gzip") {
    request.body = std::move(message.body().text);
  } else {
    return InvalidArgument("Unsupported Content-Encoding '", encoding, "': use gzip or none.");
  }
  return request;
}

// Reads a request, waits for its reply, writes it, and starts over. Runs on its context's thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::weak_ptr<asio::io_context> io, Socket socket, const MethodTable& table,
             const std::vector<std::string>& allowed_hosts)
      : io_(std::move(io)),
        socket_(std::move(socket)),
        table_(table),
        allowed_hosts_(allowed_hosts) {
    buffer_.reserve(kReadSize);  // Beast reads no more at once than the buffer has room for.
  }

  void ReadHeader() {
    parser_.emplace();
    parser_->body_limit(boost::none);  // Body has its own.
    parser_->header_limit(kLargestHeader);
    http::async_read_header(socket_, buffer_, *parser_, Then(&Connection::OnHeader));
  }

 private:
  class Call final : public HttpCall {
   public:
    Call(std::shared_ptr<Connection> connection, HttpRequest request)
        : io_(connection->io_), connection_(std::move(connection)), request_(std::move(request)) {}
    ~Call() override {
      if (!replied_) Reply(ToHttpResponse(ShuttingDown()));
    }

    bool from_client() const override { return true; }
    const HttpRequest& request() const override { return request_; }

    void Reply(HttpResponse response) override {
      if (replied_.exchange(true)) return;
      stopwatch.Stop();
      if (log::Enabled(log::Level::kDebug)) {
        log::Debug(absl::StrCat(request_.method, " ", request_.path, " ", response.status));
      }
      asio::dispatch(
          *io_, [connection = std::move(connection_), response = std::move(response)]() mutable {
            connection->Send(std::move(response));
          });
    }

   private:
    const std::shared_ptr<asio::io_context> io_;
    std::shared_ptr<Connection> connection_;
    const HttpRequest request_;
    std::atomic<bool> replied_ = false;
  };

  // The completion handler of an operation: it keeps the connection alive and calls `step`.
  struct Continuation {
    void operator()(const error_code& error, size_t /*bytes*/ = 0) const { (*self.*step)(error); }

    std::shared_ptr<Connection> self;
    void (Connection::*step)(const error_code&);
  };
  Continuation Then(void (Connection::*step)(const error_code&)) {
    return {shared_from_this(), step};
  }

  void OnHeader(const error_code& error) {
    absl::Status& refusal = parser_->get().body().refusal;
    if (!error) refusal = PrepareBody(*parser_);
    if (!refusal.ok()) {
      OnRequest(http::error::body_limit);
    } else if (error || parser_->is_done()) {
      OnRequest(error);
    } else if (boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      asio::async_write(socket_, asio::buffer(kContinue), Then(&Connection::ReadBody));
    } else {
      ReadBody(error);
    }
  }

  void ReadBody(const error_code& error) {
    if (!error) http::async_read(socket_, buffer_, *parser_, Then(&Connection::OnRequest));
  }

  void OnRequest(const error_code& error) {
    keep_alive_ = !error && parser_->keep_alive();
    head_only_ = !error && parser_->get().method() == http::verb::head;
    if (error == http::error::end_of_stream) return;
    if (error) {
      Send(ToHttpResponse(error == http::error::body_limit
                              ? parser_->get().body().refusal
                              : InvalidArgument("Bad HTTP request: ", error.message(), ".")));
      return;
    }
    response_.version(parser_->get().version());
    absl::StatusOr<HttpRequest> request = Convert(parser_->release());
    const absl::Status accepted =
        request.ok() ? CheckNotFromForeignPage(*request, allowed_hosts_) : request.status();
    if (!accepted.ok()) {
      Send(ToHttpResponse(accepted));
      return;
    }
    auto call = std::make_shared<Call>(shared_from_this(), *std::move(request));
    unanswered_ = call;
    table_.Route(std::move(call));
    if (!unanswered_.expired())
      socket_.async_wait(Socket::wait_read, Then(&Connection::OnReadable));
  }

  // A socket that is readable with nothing to read has been closed by the client.
  void OnReadable(const error_code& error) {
    const std::shared_ptr<Call> call = unanswered_.lock();
    if (error || call == nullptr) return;
    char byte = 0;
    error_code outcome;
    socket_.receive(asio::buffer(&byte, 1), Socket::message_peek, outcome);
    if (outcome == asio::error::would_block) {
      socket_.async_wait(Socket::wait_read, Then(&Connection::OnReadable));
    } else if (outcome) {
      call->Cancel();
    }
  }

  void Send(HttpResponse reply) {
    unanswered_.reset();
    response_.result(reply.status);
    response_.set(http::field::content_type, reply.content_type);
    response_.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : reply.headers) response_.set(name, value);
    response_.keep_alive(keep_alive_);
    if (response_.result() != http::status::no_content) response_.content_length(reply.body.size());
    if (!head_only_) response_.body() = std::move(reply.body);
    http::async_write(socket_, response_, Then(&Connection::OnSent));
  }

  void OnSent(const error_code& error) {
    response_ = {};
    if (error) return;
    if (keep_alive_) {
      ReadHeader();
      return;
    }
    // Closing with input unread would reset the connection, and could lose the reply.
    error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    discard_until_ = std::chrono::steady_clock::now() + kLongestDiscard;
    Discard({});
  }

  void Discard(const error_code& error) {
    if (error || std::chrono::steady_clock::now() > discard_until_) return;
    socket_.async_read_some(buffer_.prepare(kReadSize), Then(&Connection::Discard));
  }

  const std::weak_ptr<asio::io_context> io_;
  Socket socket_;
  const MethodTable& table_;
  const std::vector<std::string>& allowed_hosts_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<Body>> parser_;
  http::response<http::string_body> response_;
  std::weak_ptr<Call> unanswered_;
  std::chrono::steady_clock::time_point discard_until_;
  bool keep_alive_ = false;
  bool head_only_ = false;
};

}  // namespace

void ServeHttp(std::shared_ptr<asio::io_context> io, Socket socket, const MethodTable& table,
               const std::vector<std::string>& allowed_hosts) {
  std::make_shared<Connection>(io, std::move(socket), table, allowed_hosts)->ReadHeader();
}

}  // namespace sluice::transport
