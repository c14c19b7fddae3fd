#include "engine/parallel/schedulers.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "common/status.h"
#include "tests/simulation/model_device.h"

namespace baton {
namespace {

constexpr int32_t kPageSize = 16;
constexpr int32_t kRanks = 3;
constexpr int32_t kPages = 12;

// Prompts of one `family` are prefixes of each other.
Request Prompt(int32_t length, int32_t family, int32_t max_tokens = 2) {
  Request request{.max_tokens = max_tokens};
  for (int32_t i = 0; i < length; ++i)
    request.prompt.push_back((i + family) * family % simulation::kVocabulary);
  return request;
}

class SchedulersTest : public testing::Test {
 protected:
  // Returns its rank.
  absl::StatusOr<int32_t> Add(const Request& request) {
    auto sequence =
        std::make_shared<Sequence>(request, HandOff::kNone, kPageSize);
    BATON_ASSIGN_OR_RETURN(const Scheduler* chosen, schedulers_.Add(sequence));
    live_.emplace_back(request, sequence);
    int32_t rank = 0;
    while (&schedulers_[rank] != chosen) ++rank;
    return rank;
  }

  void Finish() {
    for (std::vector<Step> steps; !(steps = schedulers_.Schedule()).empty();) {
      for (int32_t rank = 0; rank < kRanks; ++rank) {
        if (!steps[rank].entries.empty())
          schedulers_[rank].Complete(devices_[rank].Finish(steps[rank]));
      }
    }
    for (const auto& [request, sequence] : std::exchange(live_, {})) {
      EXPECT_EQ(
          std::vector(sequence->tokens.begin() + sequence->prompt_length(),
                      sequence->tokens.end()),
          simulation::RightOutput(request));
    }
  }

  const SchedulerOptions options_{.layout = simulation::ModelLayout(kPageSize),
                                  .pool_pages = kPages,
                                  .chunk_tokens = 32,
                                  .max_running = 2,
                                  .max_waiting = 7};
  Schedulers schedulers_{options_, kRanks};
  std::vector<simulation::ModelDevice> devices_{kRanks, {kPages, options_}};
  std::vector<std::pair<Request, Scheduler::SequencePtr>> live_;
};

TEST_F(SchedulersTest, ARequestGoesToTheRankWithTheLeastWork) {
  EXPECT_EQ(Add(Prompt(60, 1)).value(), 0);
  EXPECT_EQ(Add(Prompt(10, 2)).value(), 1);
  EXPECT_EQ(Add(Prompt(30, 3)).value(), 2);
  EXPECT_EQ(Add(Prompt(5, 4)).value(), 1);
  EXPECT_EQ(Add(Prompt(5, 5)).value(), 2);  // Rank 1 has no seat left.
  Finish();
  EXPECT_EQ(schedulers_.stats().prompt_tokens_computed, 110);
  EXPECT_EQ(schedulers_.stats().pages.total, kRanks * kPages);
}

TEST_F(SchedulersTest, ARequestFollowsItsPrefixUnlessItWouldWait) {
  ASSERT_EQ(Add(Prompt(20, 1)).value(), 0);
  Finish();
  ASSERT_EQ(Add(Prompt(64, 2)).value(), 1);
  Finish();
  EXPECT_EQ(Add(Prompt(70, 2)).value(), 1);
  EXPECT_NE(Add(Prompt(150, 2)).value(), 1);
  Finish();
  EXPECT_EQ(schedulers_.stats().prompt_tokens_computed, 20 + 64 + 6 + 150);
}

TEST_F(SchedulersTest, LoneRequestsUseEveryCacheInTurn) {
  for (int32_t i = 0; i < 12; ++i) {
    EXPECT_EQ(Add(Prompt(100, 1 + i)).value(), i % kRanks);
    Finish();
  }
}

TEST_F(SchedulersTest, TheRanksShareOneBoundOnTheirQueues) {
  for (int32_t i = 1; i <= 7; ++i) ASSERT_TRUE(Add(Prompt(9, i)).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Add(Prompt(9, 8)).status()));
  Finish();
}

// One router asks often, and the other so seldom that the journals overflow.
TEST_F(SchedulersTest, RoutersSeeAPageWhileAnyRankHasIt) {
  struct Router {
    int period;
    std::optional<int64_t> cursor;
    std::set<PrefixId> pages;
  };
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  Router routers[] = {{3}, {150}};
  for (int round = 0; round <= 300; ++round) {
    for (int i = below(5); i > 0; --i)
      ASSERT_TRUE(Add(Prompt(1 + below(100), 1 + below(9))).ok());
    Finish();
    if (below(100) == 0) schedulers_.FlushCache();
    std::set<PrefixId> cached;
    for (int32_t rank = 0; rank < kRanks; ++rank) {
      const CacheChanges all = schedulers_[rank].pool().ChangesSince({});
      cached.insert(all.added.begin(), all.added.end());
    }
    for (Router& router : routers) {
      if (round % router.period != 0) continue;
      const CacheChanges changes = schedulers_.CacheChangesSince(router.cursor);
      router.cursor = changes.cursor;
      if (changes.reset) router.pages.clear();
      for (const PrefixId page : changes.removed) router.pages.erase(page);
      router.pages.insert(changes.added.begin(), changes.added.end());
      ASSERT_EQ(router.pages, cached) << round;
    }
  }
}

}  // namespace
}  // namespace baton
