// A short, repeatable run of each fuzzer, without libFuzzer.

#include "tests/fuzz/fuzz.h"

#include <absl/strings/escaping.h>
#include <gtest/gtest.h>

namespace sluice::fuzz {
namespace {

class FuzzTest : public ::testing::TestWithParam<size_t> {
 protected:
  const Target& target_ = Targets()[GetParam()];
  const std::vector<std::string> seeds_ = target_.seeds();
};

TEST_P(FuzzTest, SeedsAreAccepted) {
  for (const std::string& seed : seeds_) {
    SCOPED_TRACE(absl::CHexEscape(seed));
    EXPECT_NO_THROW(EXPECT_EQ(target_.Run(seed), absl::OkStatus()));
  }
}

// A missing part is a null pointer, as is the data of a message that has only attributes.
TEST_P(FuzzTest, MissingPartsAreAcceptedOrRefused) {
  EXPECT_NO_THROW(target_.Run({}).IgnoreError());
  for (const std::string& seed : seeds_)
    EXPECT_NO_THROW(target_.Run(Parts<2>(seed)[0]).IgnoreError()) << absl::CHexEscape(seed);
}

TEST_P(FuzzTest, ChangedSeedsAreAcceptedOrRefused) {
  constexpr int kRuns = 1000;
  // With --gtest_repeat, each target's series of inputs goes on.
  static std::vector<std::mt19937> series(Targets().size());
  std::mt19937& random = series[GetParam()];
  const Mutator mutator(seeds_);
  int accepted = 0;
  for (int i = 0; i < kRuns; ++i) {
    const std::string input = mutator.Mutate(seeds_[random() % seeds_.size()], random);
    EXPECT_NO_THROW(accepted += target_.Run(input).ok()) << absl::CHexEscape(input);
  }
  EXPECT_GT(accepted, kRuns / 100);
  EXPECT_LT(accepted, kRuns - kRuns / 100);
}

INSTANTIATE_TEST_SUITE_P(Each, FuzzTest, ::testing::Range(size_t{0}, Targets().size()),
                         [](const auto& test) { return std::string(Targets()[test.param].name); });

}  // namespace
}  // namespace sluice::fuzz
