#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include <absl/status/status.h>

#include "server/transport/event_loops.h"

namespace sluice::transport {

// Bounds what clients can tie up. It hangs up on those that stall in mid-exchange, and makes room
// for a newcomer by hanging up on the one that has been quiet for longest. Thread-safe.
class Connections : public std::enable_shared_from_this<Connections> {
 public:
  class Seat;

  // Leaves half of the process's file descriptors to the store, uploads and pushes.
  explicit Connections(std::weak_ptr<boost::asio::io_context> timers);

  // The seat must be destroyed before the socket is closed. It starts out awaiting its client.
  std::unique_ptr<Seat> Admit(Socket& socket);

 private:
  using Clock = std::chrono::steady_clock;

  bool HangUpOnQuietest();
  void HangUp(Seat& seat);
  void SweepSoon();
  void Sweep();

  const std::weak_ptr<boost::asio::io_context> timers_;
  const size_t limit_;
  std::atomic<bool> sweep_due_ = false;

  std::mutex mutex_;
  std::list<Seat*> seats_;
  Clock::time_point next_warning_;
};

// One connection's place. Its owner says what it is waiting for, and sees a hang-up as the end of
// the socket's input and output.
class Connections::Seat {
 public:
  Seat(std::shared_ptr<Connections> all, int descriptor)
      : all_(std::move(all)), descriptor_(descriptor) {}
  Seat(const Seat&) = delete;
  ~Seat();

  // An error if every other seat was busy. It is for the owner to tell the client.
  const absl::Status& admission() const { return admission_; }

  // The client is to start its first request, or to close its end.
  void AwaitClient() { Await(State::kAwaiting, 0); }
  // It owes the rest of a body, or has a reply to take. To be said again at each step. It may pause
  // for as long as it likes, as under a debugger, unless too much memory is held that way.
  void AwaitBody(size_t held_bytes) { Await(State::kReceiving, held_bytes); }
  void AwaitReading(size_t held_bytes) { Await(State::kSending, held_bytes); }
  // The client owes nothing, and would lose nothing by having to connect again.
  void Idle();
  // The client is waiting for the server.
  void Busy() { state_ = State::kBusy; }

  // Notes that this connection is decrypted and passed on by one from `origin`.
  void RelayFrom(const boost::asio::ip::tcp::endpoint& origin);
  bool IsRelay(const boost::asio::ip::tcp::endpoint& peer) const;

 private:
  friend class Connections;
  enum class State { kAwaiting, kReceiving, kSending, kIdle, kBusy };

  void Await(State state, size_t held_bytes);
  // True where the client has done its part, and it is the server that is behind.
  bool IsReady() const;

  const std::shared_ptr<Connections> all_;
  const int descriptor_;
  absl::Status admission_;
  std::atomic<State> state_ = State::kBusy;
  std::atomic<Clock::time_point> since_;
  std::atomic<size_t> held_bytes_ = 0;

  // Guarded by the mutex. The place is the list's end after a hang-up.
  std::list<Seat*>::iterator place_;
  boost::asio::ip::tcp::endpoint relay_origin_;
};

// An accepted connection, in the order in which its parts must be destroyed.
struct Client {
  Socket socket;
  std::unique_ptr<Connections::Seat> seat;
};

}  // namespace sluice::transport
