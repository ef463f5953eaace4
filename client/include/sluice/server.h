#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <sys/types.h>

#include "sluice/client.h"

#ifndef SLUICE_BINARY
#define SLUICE_BINARY "sluice"
#endif

namespace sluice::client {

// A private server on a free port and a temporary folder, and a client of it. Its clock starts
// frozen, so that a slow machine lapses no lease. It ends with this object, or with the thread that
// started it, so a test that crashes leaves no process behind.
class Server : public Client {
 public:
  // Returns once the server is ready. Throws Error, with the server's log, if it does not start.
  explicit Server(std::vector<std::string> flags = {}, std::string binary = SLUICE_BINARY);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // kill -9, then a start on the same folder and port.
  void Restart();
  // What it has written since it last started.
  std::string Log() const;

 private:
  void Spawn();
  void AwaitReadyLine();
  void Kill();
  void CleanUp();

  const std::vector<std::string> flags_;
  const std::string binary_;
  std::filesystem::path folder_;
  std::string port_ = "0";
  pid_t pid_ = 0;
};

}  // namespace sluice::client
