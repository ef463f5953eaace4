#include "tests/bench/load/network.h"

#include <unordered_map>
#include <vector>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <boost/endian/conversion.hpp>
#include <nghttp2/nghttp2.h>

#include "tests/bench/load/load.h"

namespace sluice::bench {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr auto kLongestSilence = std::chrono::seconds(30);
constexpr int32_t kReceiveWindow = 64 << 20;
constexpr size_t kReadSize = 256 << 10;
// grpc message := compressed:u8 size:be32 bytes
constexpr size_t kPrefixSize = 5;

asio::io_context& Loop() {
  // Never destroyed: handlers that are still waiting refer to workloads that have ended.
  static auto* const loop = new asio::io_context(1);
  static const auto keep_running = asio::make_work_guard(*loop);
  return *loop;
}

tcp::endpoint Loopback(int port) {
  return {asio::ip::address_v4::loopback(), static_cast<uint16_t>(port)};
}

tcp::socket Connect(int port) {
  tcp::socket socket(Loop());
  socket.connect(Loopback(port));
  socket.set_option(tcp::no_delay(true));
  return socket;
}

std::string_view AsText(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

uint8_t* AsBytes(std::string_view text) {
  return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  return {AsBytes(name), AsBytes(value), name.size(), value.size(), 0};
}

void Rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

asio::awaitable<void> AnswerPushes(tcp::socket socket, BytesHandler on_request) {
  constexpr std::string_view kReply = "HTTP/1.1 204 No Content\r\n\r\n";
  socket.set_option(tcp::no_delay(true));
  boost::beast::flat_buffer buffer;
  buffer.reserve(4096);
  for (error_code closed; !closed;) {
    http::request<http::string_body> request;
    co_await http::async_read(socket, buffer, request, asio::redirect_error(closed));
    if (closed) break;
    on_request(request.body());
    asio::write(socket, asio::buffer(kReply), closed);
  }
}

asio::awaitable<void> AcceptPushes(tcp::acceptor acceptor, BytesHandler on_request) {
  for (;;) {
    tcp::socket socket = co_await acceptor.async_accept();
    asio::co_spawn(Loop(), AnswerPushes(std::move(socket), on_request), Rethrow);
  }
}

}  // namespace

void RunUntil(const std::function<bool()>& done) {
  while (!done()) Check(Loop().run_one_for(kLongestSilence) > 0, "the server went silent");
}

void RunFor(std::chrono::microseconds duration) { Loop().run_for(duration); }

// nghttp2's callbacks only record what arrived. Handlers run afterwards, so that they may throw and
// start calls.
class Channel::Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(int port)
      : socket_(Connect(port)), authority_(absl::StrCat("localhost:", port)) {
    nghttp2_session_callbacks* callbacks = nullptr;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, OnHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, OnData);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, OnClose);
    nghttp2_session_client_new(&session_, callbacks, this);
    nghttp2_session_callbacks_del(callbacks);
    const nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kReceiveWindow};
    nghttp2_submit_settings(session_, 0, &window, 1);
    nghttp2_session_set_local_window_size(session_, 0, 0, kReceiveWindow);
  }
  ~Connection() { nghttp2_session_del(session_); }

  void Close() { socket_.close(); }

  CallId Open(std::string_view method, BytesHandler on_response, std::function<void()> on_end) {
    const std::array headers = {Header(":method", "POST"),
                                Header(":scheme", "http"),
                                Header(":path", method),
                                Header(":authority", authority_),
                                Header("content-type", "application/grpc"),
                                Header("te", "trailers")};
    const nghttp2_data_provider2 body = {.read_callback = OnWritable};
    const CallId id =
        nghttp2_submit_request2(session_, nullptr, headers.data(), headers.size(), &body, nullptr);
    Check(id > 0, method, ": ", nghttp2_strerror(id));
    calls_[id] = {std::string(method), std::move(on_response), std::move(on_end)};
    return id;
  }

  void Write(CallId id, std::string_view request) {
    CallState& call = Resume(id);
    call.outbox.erase(0, std::exchange(call.sent, 0));
    uint8_t prefix[kPrefixSize] = {};
    boost::endian::store_big_u32(prefix + 1, request.size());
    absl::StrAppend(&call.outbox, AsText(prefix, kPrefixSize), request);
  }

  void CloseWrites(CallId id) { Resume(id).writes_closed = true; }

  void Read() {
    socket_.async_read_some(
        asio::buffer(input_), [this, self = shared_from_this()](error_code error, size_t size) {
          if (!socket_.is_open()) return;
          Check(!error, "the server closed the connection");
          const auto used = nghttp2_session_mem_recv2(session_, input_.data(), size);
          Check(used >= 0, "HTTP/2: ", nghttp2_strerror(used));
          for (const CallId id : std::exchange(touched_, {})) Deliver(id);
          FlushSoon();
          Read();
        });
  }

 private:
  struct CallState {
    std::string method;
    BytesHandler on_response;
    std::function<void()> on_end;
    std::string outbox;
    size_t sent = 0;
    bool writes_closed = false;
    std::string inbox;
    std::string status;  // Empty until the call ends.
    std::string error;
  };

  // Runs `change` on a call that has not ended and queues the call for Deliver.
  template <typename Change>
  static int Touch(void* connection, CallId id, Change change) {
    auto& self = *static_cast<Connection*>(connection);
    if (const auto call = self.calls_.find(id); call != self.calls_.end()) {
      change(call->second);
      if (self.touched_.empty() || self.touched_.back() != id) self.touched_.push_back(id);
    }
    return 0;
  }

  static int OnHeader(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t size, uint8_t, void* self) {
    return Touch(self, frame->hd.stream_id, [&](CallState& call) {
      if (AsText(name, name_size) == "grpc-status") call.status = AsText(value, size);
      if (AsText(name, name_size) == "grpc-message") call.error = AsText(value, size);
    });
  }

  static int OnData(nghttp2_session*, uint8_t, CallId id, const uint8_t* data, size_t size,
                    void* self) {
    return Touch(self, id, [&](CallState& call) { call.inbox += AsText(data, size); });
  }

  static int OnClose(nghttp2_session*, CallId id, uint32_t code, void* self) {
    return Touch(self, id, [&](CallState& call) {
      if (call.status.empty()) call.status = nghttp2_http2_strerror(code);
    });
  }

  static nghttp2_ssize OnWritable(nghttp2_session*, CallId id, uint8_t* buffer, size_t room,
                                  uint32_t* flags, nghttp2_data_source*, void* self) {
    auto& calls = static_cast<Connection*>(self)->calls_;
    if (!calls.contains(id)) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    CallState& call = calls[id];
    const size_t size = call.outbox.copy(reinterpret_cast<char*>(buffer), room, call.sent);
    call.sent += size;
    if (call.writes_closed && call.sent == call.outbox.size()) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
    } else if (size == 0) {
      return NGHTTP2_ERR_DEFERRED;
    }
    return size;
  }

  CallState& Resume(CallId id) {
    Check(calls_.contains(id), "the server ended a stream early");
    nghttp2_session_resume_data(session_, id);
    FlushSoon();
    return calls_[id];
  }

  void Deliver(CallId id) {
    if (!calls_.contains(id)) return;
    CallState& call = calls_[id];
    std::string_view unread = call.inbox;
    while (unread.size() >= kPrefixSize) {
      const size_t size = boost::endian::load_big_u32(AsBytes(unread) + 1);
      if (unread.size() < kPrefixSize + size) break;
      call.on_response(unread.substr(kPrefixSize, size));
      unread.remove_prefix(kPrefixSize + size);
    }
    call.inbox.erase(0, call.inbox.size() - unread.size());
    if (call.status.empty()) return;
    Check(call.status == "0", call.method, " ended with status ", call.status, ": ", call.error);
    if (call.on_end) call.on_end();
    calls_.erase(id);
  }

  // Deferred, so that all that one event gives rise to leaves in one system call.
  void FlushSoon() {
    if (std::exchange(flushing_, true)) return;
    asio::post(Loop(), [self = shared_from_this()] { self->Flush(); });
  }

  void Flush() {
    output_.clear();
    const uint8_t* bytes = nullptr;
    for (nghttp2_ssize size = 0; (size = nghttp2_session_mem_send2(session_, &bytes)) > 0;) {
      output_ += AsText(bytes, size);
    }
    flushing_ = !output_.empty();
    if (!flushing_) return;
    asio::async_write(socket_, asio::buffer(output_),
                      [self = shared_from_this()](error_code error, size_t) {
                        if (!error) self->Flush();  // Read reports a broken connection.
                      });
  }

  tcp::socket socket_;
  std::string authority_;
  nghttp2_session* session_ = nullptr;
  std::unordered_map<CallId, CallState> calls_;
  std::vector<CallId> touched_;
  std::vector<uint8_t> input_ = std::vector<uint8_t>(kReadSize);
  std::string output_;
  bool flushing_ = false;
};

Channel::Channel(int port) : connection_(std::make_shared<Connection>(port)) {
  connection_->Read();
}

Channel::~Channel() { connection_->Close(); }

Channel::CallId Channel::Open(std::string_view method, BytesHandler on_response,
                              std::function<void()> on_end) {
  return connection_->Open(method, std::move(on_response), std::move(on_end));
}

void Channel::Write(CallId call, std::string_view request) { connection_->Write(call, request); }

void Channel::CloseWrites(CallId call) { connection_->CloseWrites(call); }

void Channel::Start(std::string_view method, std::string_view request, BytesHandler on_response,
                    std::function<void()> on_end) {
  const CallId call =
      Open(method, std::move(on_response), [watch = Stopwatch(), on_end = std::move(on_end)] {
        Meter::OnCall(watch.seconds());
        if (on_end) on_end();
      });
  Write(call, request);
  CloseWrites(call);
}

std::string Channel::Call(std::string_view method, std::string_view request) {
  std::string response;
  bool ended = false;
  Start(method, request, [&](std::string_view bytes) { response = bytes; }, [&] { ended = true; });
  RunUntil([&] { return ended; });
  return response;
}

struct RestClient::Connection {
  tcp::socket socket;
  boost::beast::flat_buffer buffer;
  Stopwatch idle;
};

RestClient::RestClient(int port) : port_(port) {}

RestClient::~RestClient() = default;

RestClient::Response RestClient::Try(std::string_view verb, std::string_view path,
                                     std::string_view json) {
  // Servers close a connection that has been idle for a few seconds.
  if (!connection_ || connection_->idle.seconds() > 1) {
    connection_ = std::make_unique<Connection>(Connect(port_));
    connection_->buffer.reserve(kReadSize);
  }
  const std::string head = absl::StrCat(
      verb, " ", path, " HTTP/1.1\r\nHost: localhost:", port_,
      "\r\nContent-Type: application/json\r\nContent-Length: ", json.size(), "\r\n\r\n");
  const Stopwatch watch;
  asio::write(connection_->socket, std::array{asio::buffer(head), asio::buffer(json)});
  http::response_parser<http::string_body> parser;
  parser.body_limit(1 << 30);
  http::read(connection_->socket, connection_->buffer, parser);
  Meter::OnCall(watch.seconds());
  connection_->idle = {};
  if (!parser.keep_alive()) connection_.reset();
  return {static_cast<int>(parser.get().result_int()), std::move(parser.get().body())};
}

std::string RestClient::Send(std::string_view verb, std::string_view path, std::string_view json) {
  Response response = Try(verb, path, json);
  Check(response.status / 100 == 2, verb, " ", path, " gave ", response.status, ": ",
        response.body);
  return std::move(response.body);
}

int ServePushes(BytesHandler on_request) {
  tcp::acceptor acceptor(Loop(), Loopback(0));
  const int port = acceptor.local_endpoint().port();
  asio::co_spawn(Loop(), AcceptPushes(std::move(acceptor), std::move(on_request)), Rethrow);
  return port;
}

}  // namespace sluice::bench
