#include <gtest/gtest.h>
#include <sluice/testing.h>

namespace {

using InstalledSluice = sluice::client::ServerTest;

TEST_F(InstalledSluice, StartsAndMovesItsClock) {
  const auto before = server().Now();
  server().AdvanceClock(std::chrono::hours(1));
  EXPECT_EQ(server().Now() - before, std::chrono::hours(1));
}

}  // namespace
