#include "server/transport/connections.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "server/common/log.h"

namespace sluice::transport {
namespace {

namespace asio = boost::asio;

constexpr size_t kMostConnections = 10'000;
constexpr std::chrono::seconds kLongestStall(60);
// While half-sent requests and unread replies hold more than this, patience is shorter.
constexpr size_t kMostHeldBytes = 256 << 20;
constexpr std::chrono::seconds kLongestCostlyStall(2);
constexpr std::chrono::seconds kTimeBetweenSweeps(1);
constexpr std::chrono::seconds kTimeBetweenWarnings(10);

size_t ConnectionLimit() {
  rlimit files{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(kMostConnections, files.rlim_cur / 2);
}

}  // namespace

Connections::Connections(std::weak_ptr<asio::io_context> timers)
    : timers_(std::move(timers)), limit_(ConnectionLimit()) {}

std::unique_ptr<Connections::Seat> Connections::Admit(Socket& socket) {
  auto seat = std::make_unique<Seat>(shared_from_this(), socket.native_handle());
  const std::lock_guard lock(mutex_);
  if (seats_.size() >= limit_) {
    const std::string full =
        absl::StrCat("The server has reached its limit of ", limit_, " connections",
                     limit_ < kMostConnections ? ", which is half of its ulimit -n." : ".");
    if (const auto now = Clock::now(); now >= next_warning_) {
      next_warning_ = now + kTimeBetweenWarnings;
      log::Warning(full + " It closes idle ones, and refuses new ones when none is idle.");
    }
    while (seats_.size() >= limit_ && HangUpOnQuietest()) continue;
    if (seats_.size() >= limit_) seat->admission_ = absl::UnavailableError(full);
  }
  seat->place_ = seats_.insert(seats_.end(), seat.get());
  seat->AwaitClient();
  return seat;
}

bool Connections::HangUpOnQuietest() {
  Seat* quietest = nullptr;
  for (Seat* const seat : seats_) {
    if (seat->state_ == Seat::State::kBusy) continue;
    if (quietest == nullptr || seat->since_.load() < quietest->since_.load()) quietest = seat;
  }
  if (quietest != nullptr) HangUp(*quietest);
  return quietest != nullptr;
}

// Unlike closing, this is safe from any thread, and it wakes the socket's owner.
void Connections::HangUp(Seat& seat) {
  shutdown(seat.descriptor_, SHUT_RDWR);
  seats_.erase(std::exchange(seat.place_, seats_.end()));
}

void Connections::SweepSoon() {
  if (sweep_due_ || sweep_due_.exchange(true)) return;
  const std::shared_ptr<asio::io_context> loop = timers_.lock();
  if (loop == nullptr) return;
  asio::post(*loop, [self = shared_from_this(), &loop = *loop] {
    auto timer = std::make_shared<asio::steady_timer>(loop, kTimeBetweenSweeps);
    timer->async_wait([self, timer](const boost::system::error_code&) { self->Sweep(); });
  });
}

// Runs only while some client has a time limit.
void Connections::Sweep() {
  sweep_due_ = false;
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<Clock::time_point, Seat*>> awaited;
  size_t held = 0;
  for (Seat* const seat : seats_) {
    if (seat->state_ == Seat::State::kIdle || seat->state_ == Seat::State::kBusy) continue;
    awaited.emplace_back(seat->since_.load(), seat);
    held += seat->held_bytes_;
  }
  std::ranges::sort(awaited);
  const Clock::time_point now = Clock::now();
  size_t closed = 0;
  bool again = false;
  for (const auto& [since, seat] : awaited) {
    const size_t bytes = std::min<size_t>(seat->held_bytes_, held);
    const bool costly = held > kMostHeldBytes && bytes > 0;
    if (!costly && seat->state_ != Seat::State::kAwaiting) continue;
    if (costly ? now - since < kLongestCostlyStall || seat->IsReady()
               : now - since < kLongestStall) {
      again = true;
      continue;
    }
    held -= bytes;
    HangUp(*seat);
    ++closed;
  }
  if (closed > 0) {
    log::Warning(absl::StrCat("Closed ", closed, " stalled connection(s). The limit is ",
                              kLongestStall.count(), " s, or ", kLongestCostlyStall.count(),
                              " s while they hold more than ", kMostHeldBytes >> 20, " MiB."));
  }
  if (again) SweepSoon();
}

Connections::Seat::~Seat() {
  const std::lock_guard lock(all_->mutex_);
  if (place_ != all_->seats_.end()) all_->seats_.erase(place_);
}

void Connections::Seat::Await(State state, size_t held_bytes) {
  since_.store(Clock::now(), std::memory_order_relaxed);
  held_bytes_.store(held_bytes, std::memory_order_relaxed);
  state_ = state;
  all_->SweepSoon();
}

bool Connections::Seat::IsReady() const {
  pollfd wanted = {.fd = descriptor_, .events = POLLIN};
  if (state_ == State::kSending) wanted.events = POLLOUT;
  return poll(&wanted, 1, 0) > 0;
}

void Connections::Seat::Idle() {
  since_.store(Clock::now(), std::memory_order_relaxed);
  state_ = State::kIdle;
}

void Connections::Seat::RelayFrom(const asio::ip::tcp::endpoint& origin) {
  const std::lock_guard lock(all_->mutex_);
  relay_origin_ = origin;
}

bool Connections::Seat::IsRelay(const asio::ip::tcp::endpoint& peer) const {
  const std::lock_guard lock(all_->mutex_);
  return std::ranges::any_of(all_->seats_,
                             [&](const Seat* seat) { return seat->relay_origin_ == peer; });
}

}  // namespace sluice::transport
