#include <gmock/gmock.h>

#include "sluice/testing.h"

namespace sluice::client {
namespace {

using testing::HasSubstr;
using testing::Property;
using testing::Throws;
using testing::ThrowsMessage;
using namespace std::chrono_literals;

using ClientTest = ServerTest;

auto FailsWith(std::string_view code) { return Throws<Error>(Property(&Error::code, code)); }

TEST_F(ClientTest, TheClockStartsFrozen) {
  const auto start = server().Now();
  server().AdvanceClock(1'000'050us);
  EXPECT_EQ(server().Now() - start, 1'000'050us);
  EXPECT_THAT([&] { server().AdvanceClock(-1ms); }, FailsWith("INVALID_ARGUMENT"));
}

TEST_F(ClientTest, ARestartKeepsTheDataAndTheAddress) {
  const Client client(server().address());
  client.Call("PUT", "/v1/" + Escape("projects/p/topics/a+b%c"));
  server().Restart();
  EXPECT_THAT(client.Call("GET", "/v1/projects/p/topics"), HasSubstr("a+b%c"));
}

TEST(PrivateServerTest, AServerEndsWithItsObject) {
  const Client client(Server().address());
  EXPECT_THAT([&] { client.Now(); }, FailsWith(Error::kUnreachable));
}

TEST(PrivateServerTest, AFailedStartGivesItsCause) {
  EXPECT_THAT([] { Server({"--colour"}); }, ThrowsMessage<Error>(HasSubstr("--colour")));
  EXPECT_THAT([] { Server({}, "absent"); }, ThrowsMessage<Error>(HasSubstr("Cannot run absent")));
}

}  // namespace
}  // namespace sluice::client
