#include "kvtransfer/ranks/rank_plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "kvtransfer/testing/split_caches.h"

namespace baton::kvtransfer::testing {
namespace {

// In two slices. Returns the bytes that each of prefill's ranks gave.
std::vector<int64_t> ExpectArrival(const SplitCache& prefill,
                                   const SplitCache& decode) {
  std::vector pages(decode.ranks, std::vector<int64_t>(decode.page_bytes));
  std::vector<int64_t> given(prefill.ranks);
  const std::vector<RankPull> pulls = PlanRankPulls(prefill, decode).value();
  for (const RankPull& pull : pulls) {
    const std::vector<int64_t> source = PageOf(prefill, pull.source);
    for (const Slice slice : {Slice{0, 80}, {80, prefill.page_bytes - 80}}) {
      for (const ByteRun& run : RunsWithin(pull.runs, slice)) {
        EXPECT_EQ((run.source | run.destination | run.bytes) % 16, 0);
        given[pull.source] += run.bytes;
        // Adding shows a byte that comes twice.
        for (int64_t i = 0; i < run.bytes; ++i) {
          pages[pull.destination].at(run.destination + i) +=
              source.at(run.source + i);
        }
      }
    }
  }
  for (int32_t rank = 0; rank < decode.ranks; ++rank) {
    EXPECT_TRUE(pages[rank] == PageOf(decode, rank)) << "rank " << rank;
  }
  return given;
}

TEST(RankPlan, GivesEachRankItsHeadsOnceFromSourcesSpreadEvenly) {
  for (const int32_t heads : {1, 2, 8}) {
    for (const int32_t from : {1, 2, 4}) {
      for (const int32_t to : {1, 2, 4, 8}) {
        SCOPED_TRACE(::testing::Message()
                     << heads << " heads, " << from << " to " << to);
        const std::vector<int64_t> given =
            ExpectArrival(CacheOf(from, heads), CacheOf(to, heads));
        EXPECT_EQ(std::ranges::min(given), std::ranges::max(given));
      }
    }
  }
}

TEST(RankPlan, MapsSizesThatDoNotDivideEachOther) {
  ExpectArrival(CacheOf(3, 12), CacheOf(4, 12));
  ExpectArrival(CacheOf(6, 2), CacheOf(4, 2));
}

TEST(RankPlan, MovesOnlyARanksOwnSlots) {
  for (const auto& [heads, team] : {std::pair(1, 4), {1, 2}, {2, 2}}) {
    const SplitCache decode = CacheOf(4, heads, team);
    const std::vector<int64_t> given = ExpectArrival(CacheOf(2, heads), decode);
    EXPECT_EQ(given[0] + given[1], 4 * decode.page_bytes);
    EXPECT_LT(decode.page_bytes, CacheOf(4, heads).page_bytes);
  }
}

TEST(RankPlan, EqualSizesMoveWholePagesRankToRank) {
  const SplitCache cache = CacheOf(4, 2);
  const std::vector<RankPull> pulls = PlanRankPulls(cache, cache).value();
  ASSERT_EQ(pulls.size(), 4);
  for (const RankPull& pull : pulls) {
    EXPECT_EQ(pull.source, pull.destination);
    EXPECT_EQ(pull.runs, (std::vector<ByteRun>{{0, 0, cache.page_bytes}}));
  }
}

TEST(RankPlan, KeepsBlockTablesApart) {
  SplitCache cache = CacheOf(1, 2);
  cache.regions.back().table = 1;
  const std::vector<RankPull> pulls = PlanRankPulls(cache, cache).value();
  ASSERT_EQ(pulls.size(), 2);
  EXPECT_EQ(pulls[1].table, 1);
  EXPECT_EQ(pulls[1].runs.at(0).source, cache.regions.back().offset);
}

TEST(RankPlan, RefusesCachesThatDifferOrAreMalformed) {
  const SplitCache decode = CacheOf(2, 2);
  EXPECT_EQ(PlanRankPulls(CacheOf(1, 4), decode).status().message(),
            "region kv cannot be mapped from prefill's 1 ranks to decode's 2");
  EXPECT_FALSE(PlanRankPulls(CacheOf(3, 2), decode).ok());
  EXPECT_FALSE(PlanRankPulls(CacheOf(4, 2, 2), decode).ok());
  SplitCache prefill = CacheOf(1, 2);
  prefill.page_bytes -= 16;
  EXPECT_FALSE(PlanRankPulls(prefill, decode).ok());
  prefill.ranks = 0;
  EXPECT_FALSE(PlanRankPulls(prefill, decode).ok());
}

}  // namespace
}  // namespace baton::kvtransfer::testing
