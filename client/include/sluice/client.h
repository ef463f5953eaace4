#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace sluice::client {

class Error : public std::runtime_error {
 public:
  // The code of a call that got no answer.
  static constexpr std::string_view kUnreachable = "UNREACHABLE";

  Error(std::string_view code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  // The name of a google.rpc.Code, such as "NOT_FOUND", or kUnreachable.
  const std::string& code() const { return code_; }

 private:
  std::string code_;
};

// A fault rule. The fields are those of sluice.v1.Fault.
struct Fault {
  std::string method = {};    // "Publish", "tabledata.insertAll"; empty for every method
  std::string resource = {};  // "projects/p/topics/t"; empty for every resource
  std::string code = {};      // "UNAVAILABLE"
  int count = 0;              // 0 until it is cleared
  int skip = 0;
  std::optional<double> probability = {};
  uint64_t seed = 0;
  std::string message = {};
  std::chrono::microseconds latency = {};
  bool lose_reply = false;
  bool break_stream = false;
  bool duplicate = false;
  bool shuffle = false;
};

// The control calls of a Sluice server. A project is given by its id, and any other resource by its
// full name. A call that fails throws Error. Thread-safe.
class Client {
 public:
  using Duration = std::chrono::microseconds;
  static constexpr Duration kDefaultWait = std::chrono::seconds(30);

  // `address` is HOST:PORT.
  explicit Client(std::string address = "localhost:8085") : address_(std::move(address)) {}

  const std::string& address() const { return address_; }

  std::chrono::time_point<std::chrono::system_clock, Duration> Now() const;
  // Returns once everything that fell due has run.
  void AdvanceClock(Duration duration) const;
  void FreezeClock() const;
  void ResumeClock() const;

  // Gives the rule's id.
  std::string AddFault(const Fault& fault) const;
  void RemoveFault(std::string_view id) const;
  // A project's rules, or all.
  void ClearFaults(std::string_view project = "") const;

  void Reset(std::string_view project) const;
  void ResetAll() const;
  // Moves every row in the project's streaming buffers to its partition.
  void Extract(std::string_view project) const;
  void SaveCheckpoint(std::string_view project, std::string_view name) const;
  void RestoreCheckpoint(std::string_view project, std::string_view name) const;
  void DeleteCheckpoint(std::string_view project, std::string_view name) const;

  // These two throw DEADLINE_EXCEEDED after `timeout`, which is in real time.
  void WaitUntilDrained(std::string_view subscription, Duration timeout = kDefaultWait) const;
  // Gives the number of rows, which is at least `rows`.
  int64_t WaitForRows(std::string_view table, int64_t rows, Duration timeout = kDefaultWait) const;

  // Any REST call of Sluice, Pub/Sub or BigQuery, such as Call("GET", "/sluice/v1/status"). Gives
  // the response's body. A timeout of zero is none.
  std::string Call(std::string_view method, std::string_view path, std::string_view body = "",
                   Duration timeout = {}) const;

 protected:
  void set_address(std::string address) { address_ = std::move(address); }

 private:
  std::string address_;
};

// Percent-encodes a resource's name, or a parameter's value, for the path of a Call.
std::string Escape(std::string_view text);

}  // namespace sluice::client
