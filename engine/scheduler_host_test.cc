// What the scheduler does, case by case, with a cache in host memory.
// scheduler_test.cc checks the pages' contents under random schedules.
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/scheduler.h"
#include "tests/simulation/model_device.h"

namespace baton {
namespace {

constexpr int32_t kPageSize = 4;
constexpr int32_t kPoolPages = 12;

using Rows = std::vector<int32_t>;

class HostCache : public testing::Test {
 protected:
  explicit HostCache(int32_t host_pages = 100)
      : scheduler_({.layout = simulation::ModelLayout(kPageSize),
                    .pool_pages = kPoolPages,
                    .chunk_tokens = 100,
                    .max_running = 3,
                    .host_pages = host_pages}) {}
  ~HostCache() override { scheduler_.FailAll(absl::AbortedError("test")); }

  // Its prompt is `pages` full pages of `token`, and one token more.
  Scheduler::SequencePtr Add(int32_t token, int32_t pages,
                             int32_t max_tokens = 1) {
    auto sequence = std::make_shared<Sequence>(
        Request{.prompt = std::vector<int32_t>(pages * kPageSize + 1, token),
                .max_tokens = max_tokens},
        HandOff::kNone, kPageSize);
    EXPECT_TRUE(scheduler_.Add(sequence).ok());
    return sequence;
  }

  // Runs a step, if there is one, and returns its entries' rows.
  Rows RunStep() {
    const Step step = scheduler_.Schedule().value_or(Step());
    const kernels::SampleResult sampled[1] = {};
    Rows rows;
    StepResult result;
    for (const StepEntry& entry : step.entries) {
      rows.push_back(entry.rows);
      result.outcomes.push_back({.tokens = sampled});
    }
    if (!rows.empty()) scheduler_.Complete(result);
    return rows;
  }

  void RunCopies() {
    while (tier().has_work()) {
      tier().BeginCopy(2);
      tier().FinishCopy(0);
    }
  }

  void Serve(int32_t token, int32_t pages) {
    Add(token, pages);
    RunStep();
    RunCopies();
  }

  // Leaves five pages of token 1 in host memory alone.
  void Evict() {
    Serve(1, 5);
    Serve(2, kPoolPages - 1);
  }

  HostTier& tier() { return scheduler_.host_tier(); }
  SchedulerStats stats() const { return scheduler_.stats(); }

  Scheduler scheduler_;
};

TEST_F(HostCache, OthersRunWhileAPrefixIsRestoredOnce) {
  Evict();
  const auto first = Add(1, 5);
  Add(3, 0, /*max_tokens=*/3);
  const auto second = Add(1, 5);
  EXPECT_EQ(stats().prompt_tokens_queued, 3);
  EXPECT_EQ(RunStep(), Rows{1});
  EXPECT_EQ(RunStep(), Rows{1});
  EXPECT_EQ(scheduler_.Report().at(1).waits_for, "its pages from host memory");
  RunCopies();
  EXPECT_EQ(RunStep(), (Rows{1, 1, 1}));
  EXPECT_EQ(first->cached_tokens, 20);
  EXPECT_EQ(second->cached_tokens, 20);
  EXPECT_EQ(stats().host.restored, 5);
  EXPECT_EQ(stats().host.missed, 0);
}

TEST_F(HostCache, ThoseThatPassLeaveItItsPages) {
  Evict();
  Add(1, 9);
  Add(3, 2);
  EXPECT_EQ(RunStep(), Rows{});
  RunCopies();
  EXPECT_EQ(RunStep(), Rows{4 * kPageSize + 1});
}

TEST_F(HostCache, ACancelledRestoreKeepsItsPagesUntilTheCopyEnds) {
  Evict();
  const auto sequence = Add(1, 5);
  RunStep();
  EXPECT_TRUE(tier().BeginCopy(2).restores);
  scheduler_.Remove(*sequence);
  EXPECT_EQ(stats().pages.pinned, 5);
  tier().FinishCopy(0);
  EXPECT_EQ(stats().pages.pinned, 0);
  RunCopies();
  EXPECT_EQ(stats().host.restored, 2);
}

TEST_F(HostCache, NothingFromARestoreOutlivesAFlush) {
  Evict();
  Add(1, 5);
  RunStep();
  tier().BeginCopy(2);
  EXPECT_EQ(scheduler_.FlushCache(), 5 + kPoolPages - 1);
  tier().FinishCopy(0);
  EXPECT_EQ(stats().pages.free, kPoolPages);
  EXPECT_EQ(stats().host.pages.free, 100);
  EXPECT_EQ(RunStep(), Rows{21});
}

TEST_F(HostCache, NothingFromASaveOutlivesAFlush) {
  Add(1, 5);
  RunStep();
  EXPECT_EQ(tier().BeginCopy(5).pool_pages.size(), 5);
  scheduler_.FlushCache();
  tier().FinishCopy(0);
  EXPECT_EQ(stats().pages.free, kPoolPages);
  EXPECT_EQ(stats().host.pages.free, 100);
}

TEST_F(HostCache, ASavePreemptsNobody) {
  Add(1, 1);
  RunStep();
  Add(2, 4, /*max_tokens=*/9);
  Add(3, 4, /*max_tokens=*/9);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(RunStep().size(), 2);
  // Each now wants one of the last two pages.
  EXPECT_EQ(tier().BeginCopy(5).pool_pages.size(), 1);
  EXPECT_EQ(RunStep(), Rows{1});
  tier().FinishCopy(0);
  EXPECT_EQ(RunStep(), (Rows{1, 1}));
  EXPECT_EQ(stats().preemptions, 0);
}

class SmallHostCache : public HostCache {
 protected:
  SmallHostCache() : HostCache(/*host_pages=*/16) {}
};

TEST_F(SmallHostCache, OnlyThePagesThatAreNextToGoAreSaved) {
  Serve(1, 8);
  EXPECT_EQ(stats().host.saved, 0);
  Serve(2, 3);
  EXPECT_EQ(stats().host.saved, 3);
  const Scheduler::SequencePtr again = Add(1, 8);
  const CacheChanges held = tier().index().ChangesSince(std::nullopt);
  for (int page = 5; page < 8; ++page)
    EXPECT_EQ(std::ranges::count(held.added, IdOf(again->keys[page])), 1);
  scheduler_.Remove(*again);

  // It takes two pages more than are ready, and does not wait for them.
  Add(3, 5);
  EXPECT_EQ(RunStep(), Rows{21});
  EXPECT_EQ(stats().host.missed, 2);
}

}  // namespace
}  // namespace baton
