#pragma once

#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include "sluice/server.h"

namespace sluice::client {

// A GoogleTest fixture that gives each test a server of its own, and prints the server's log if the
// test fails.
class ServerTest : public ::testing::Test {
 protected:
  explicit ServerTest(std::vector<std::string> flags = {}) : server_(std::move(flags)) {}
  ~ServerTest() override {
    if (HasFailure()) std::cerr << "Sluice's log:\n" << server_.Log();
  }

  Server& server() { return server_; }
  const Server& server() const { return server_; }

 private:
  Server server_;
};

}  // namespace sluice::client
