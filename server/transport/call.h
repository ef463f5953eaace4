#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

namespace sluice {
class TemporaryFile;
}

// What services see of the network: no gRPC or Beast types. All of it is thread-safe.
namespace sluice::transport {

// A call that the client may give up on before it is answered.
class Cancellable {
 public:
  virtual ~Cancellable() = default;

  // Runs `callback` when the client has gone: at once, if it already has.
  void OnCancel(absl::AnyInvocable<void()> callback);
  // For transports.
  void Cancel();

 private:
  std::mutex mutex_;
  bool cancelled_ = false;
  absl::AnyInvocable<void()> on_cancel_;
};

class Latencies;

// Times calls, one at a time.
class Stopwatch {
 public:
  void Start(Latencies& latencies);
  // Records the time since Start, unless that has been done.
  void Stop();

 private:
  std::atomic<Latencies*> latencies_ = nullptr;
  std::chrono::steady_clock::time_point start_;
};

// A call with one reply.
class Exchange : public Cancellable {
 public:
  // False for a call that the server makes to itself.
  virtual bool from_client() const { return false; }

  Stopwatch stopwatch;  // A transport stops it as it replies.
};

// One request and one reply, as serialized protobuf messages, over gRPC or REST.
class UnaryCall : public Exchange {
 public:
  virtual std::string_view request() const = 0;
  // Only the first reply counts. A call that is dropped without one answers UNAVAILABLE.
  virtual void Reply(absl::StatusOr<std::string> response) = 0;
};

// The service's end of a streaming call. Its callbacks never overlap, and never run from inside a
// method of Stream, except that Start reports a stream that has already closed.
class StreamHandler {
 public:
  virtual ~StreamHandler() = default;

  // Answers one Read. The bytes last until the next Read, or until this returns if that is later.
  virtual void OnRequest(std::string_view request) = 0;
  // Answers one Read when the client has sent its last request.
  virtual void OnHalfClose() = 0;
  // Everything written so far has left. A handler waits for this before it produces much more.
  virtual void OnDrained() = 0;
  // The last callback: the stream finished, broke or was cancelled. The handler is then released.
  virtual void OnClosed() = 0;
};

// The transport's end of a streaming call. Once it is finished or closed, its methods do nothing.
class Stream {
 public:
  virtual ~Stream() = default;

  // Keeps `handler` until the stream closes, and makes the first Read.
  virtual void Start(std::shared_ptr<StreamHandler> handler) = 0;
  // Asks for one more request. Not calling it is how a handler pushes back on a fast client.
  virtual void Read() = 0;
  virtual void Write(std::string response) = 0;
  // Ends the call after what has been written.
  virtual void Finish(absl::Status status) = 0;
};

struct HttpRequest {
  std::string method;                                          // After X-HTTP-Method-Override.
  std::string path;                                            // Still percent-encoded.
  std::multimap<std::string, std::string, std::less<>> query;  // Decoded.
  std::map<std::string, std::string, std::less<>> headers;     // By lower-case name.
  std::string body;                                            // Decompressed.
  // Under /upload/ the body is here instead, of any size and as it was sent.
  std::shared_ptr<TemporaryFile> upload;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string content_type = "application/json; charset=UTF-8";
  std::map<std::string, std::string> headers;
};

// One HTTP/1.1 exchange, for routes that no proto describes.
class HttpCall : public Exchange {
 public:
  virtual const HttpRequest& request() const = 0;
  // Only the first reply counts. A call that is dropped without one answers 503.
  virtual void Reply(HttpResponse response) = 0;
};

}  // namespace sluice::transport
