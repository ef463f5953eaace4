#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include <absl/functional/any_invocable.h>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

namespace sluice::transport {

using Socket =
    boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;

// The I/O threads, each with an event loop of its own. A connection stays on one loop.
class EventLoops {
 public:
  EventLoops();
  ~EventLoops() { Stop(); }

  // Each loop in turn. It may be posted to after Stop, to no effect.
  const std::shared_ptr<boost::asio::io_context>& Next() { return loops_[next_++ % loops_.size()]; }
  // Runs `task` later on the calling thread's loop, or on the next one if it has none.
  void RunSoon(absl::AnyInvocable<void()> task);

  void Stop();

 private:
  std::vector<std::shared_ptr<boost::asio::io_context>> loops_;
  std::vector<std::thread> threads_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace sluice::transport
