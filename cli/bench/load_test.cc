#include "cli/bench/load.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace baton::bench {
namespace {

TEST(PoissonLoadTest, GapsAreExponentialAndLengthsCoverTheirRange) {
  const Load load =
      PoissonLoad({.count = 20'001, .input = {3, 5}, .output = {7, 7}}, 50, {});
  EXPECT_EQ(load.requests.front().timestamp_ms, 0);
  EXPECT_NEAR(load.requests.back().timestamp_ms / 20'000, 20, 0.5);
  double above_mean = 0;
  std::set<std::pair<int, int>> lengths;
  for (size_t i = 1; i < load.requests.size(); ++i) {
    const TraceRequest& request = load.requests[i];
    above_mean += request.timestamp_ms - load.requests[i - 1].timestamp_ms > 20;
    lengths.insert({request.input_length, request.output_length});
  }
  EXPECT_NEAR(above_mean / 20'000, std::exp(-1), 0.01);
  EXPECT_EQ(lengths, (decltype(lengths){{3, 7}, {4, 7}, {5, 7}}));
}

TEST(PoissonLoadTest, PromptsShareTheirPrefixAndNoMore) {
  const Load load = PoissonLoad(
      {.count = 50, .input = {9, 9}, .prefix_tokens = 5, .prefixes = 3},
      INFINITY, {.vocab_size = 1 << 30});
  std::set<int32_t> fifth, sixth;
  for (const TraceRequest& request : load.requests) {
    EXPECT_EQ(request.timestamp_ms, 0);
    fifth.insert(PromptTokens(request, load.prompts)[4]);
    sixth.insert(PromptTokens(request, load.prompts)[5]);
  }
  EXPECT_EQ(fifth.size(), 3);
  EXPECT_EQ(sixth.size(), 50);
}

TEST(TraceLoadTest, StartsAtZeroAndSpeedsUp) {
  const Load load =
      TraceLoad({{.timestamp_ms = 1000}, {.timestamp_ms = 3000}}, 4, {});
  EXPECT_EQ(load.requests[0].timestamp_ms, 0);
  EXPECT_EQ(load.requests[1].timestamp_ms, 500);
}

}  // namespace
}  // namespace baton::bench
