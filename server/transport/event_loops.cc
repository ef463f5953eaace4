#include "server/transport/event_loops.h"

#include <algorithm>
#include <chrono>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "server/transport/follow_up.h"

namespace sluice::transport {
namespace {

thread_local boost::asio::io_context* this_threads_loop = nullptr;
thread_local std::vector<absl::AnyInvocable<void()>> follow_ups;

// Those that they add run too, which spares them a trip through the loop. A busy stream still lets
// other connections in, because each of its reads takes such a trip.
void RunFollowUps() {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (size_t next = 0; next < follow_ups.size(); ++next)
    std::exchange(follow_ups[next], nullptr)();
  follow_ups.clear();
}

// Waking a sleeping thread takes about as long as a small call. So while a client keeps coming back
// within this time, its loop stays awake for it, yielding to any thread with work to do.
constexpr std::chrono::microseconds kLongestVigil(150);

void Run(boost::asio::io_context& loop) {
  const auto now = std::chrono::steady_clock::now;
  bool brisk = false;
  while (!loop.stopped()) {
    loop.poll();
    const auto idle_since = now();
    size_t handled = 0;
    while (brisk && now() - idle_since < kLongestVigil && (handled = loop.poll_one()) == 0) {
      std::this_thread::yield();
    }
    if (handled > 0) continue;
    loop.run_one();
    brisk = now() - idle_since < 2 * kLongestVigil;
  }
}

}  // namespace

void FollowUp(absl::AnyInvocable<void()> task) {
  if (this_threads_loop == nullptr) return task();
  if (follow_ups.empty()) boost::asio::post(*this_threads_loop, RunFollowUps);
  follow_ups.push_back(std::move(task));
}

EventLoops::EventLoops() {
  for (unsigned count = std::clamp(std::thread::hardware_concurrency(), 2U, 8U); count > 0;
       --count) {
    threads_.emplace_back(
        [loop = loops_.emplace_back(std::make_shared<boost::asio::io_context>(1))] {
          this_threads_loop = loop.get();
          const auto even_when_idle = boost::asio::make_work_guard(*loop);
          Run(*loop);
        });
  }
}

void EventLoops::RunSoon(absl::AnyInvocable<void()> task) {
  this_threads_loop != nullptr ? FollowUp(std::move(task))
                               : boost::asio::post(*Next(), std::move(task));
}

void EventLoops::Stop() {
  // Queuing the stop lets replies that are already queued go out first.
  for (const auto& loop : loops_) {
    boost::asio::post(*loop, [io = loop.get()] { FollowUp([io] { io->stop(); }); });
  }
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

}  // namespace sluice::transport
