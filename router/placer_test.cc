#include "router/placer.h"

#include <map>
#include <numeric>
#include <random>

#include "router/test_support.h"

namespace baton::router {
namespace {

TEST(PrefixIndex, AgreesWithAPlainCountUnderRandomChanges) {
  constexpr int kWorkers = 5;
  constexpr PrefixId kPages = 6;
  std::mt19937 random(1);
  PrefixIndex index(kWorkers);
  std::map<PrefixId, std::map<int, int>> counts;
  for (int turn = 0; turn < 3000; ++turn) {
    const auto worker = static_cast<int>(random() % kWorkers);
    const PrefixId page = random() % kPages;
    if (const auto kind = random() % 20; kind == 0) {
      index.Clear(worker);
      for (auto& [id, holders] : counts) holders.erase(worker);
    } else if (kind < 10) {
      index.Add(worker, {&page, 1});
      ++counts[page][worker];
    } else {
      index.Remove(worker, {&page, 1});
      if (--counts[page][worker] <= 0) counts[page].erase(worker);
    }
    for (const auto& [id, holders] : counts) {
      std::vector<int> expected;
      for (const auto& [holder, count] : holders) expected.push_back(holder);
      const std::span<const int> listed = index.Holders(id);
      ASSERT_THAT(std::vector(listed.begin(), listed.end()),
                  testing::UnorderedElementsAreArray(expected));
      ASSERT_EQ(index.Depth(worker, {&id, 1}), holders.count(worker));
    }
  }
}

TEST(Placer, FinishedRequestsThatAreUnreadFillNoQueue) {
  Placer placer(std::vector<bool>{false});
  auto status = ReadyWorker("", v1::WORKER_ROLE_DECODE);
  status.set_max_running(1);
  status.set_max_waiting(1);
  placer.OnStatus(0, status);
  placer.SetUsable(0, true);
  for (const bool full : {false, false, true})
    EXPECT_EQ(placer.Assign({}).value().overloaded, full);
  placer.OnStatus(0, status);
  EXPECT_FALSE(placer.Assign({}).value().overloaded);
}

TEST(Placer, ANewWorkerIsTakenToBeAsFastAsItsPeers) {
  Placer placer(std::vector<bool>{false, false});
  auto status = ReadyWorker("", v1::WORKER_ROLE_DECODE);
  status.set_prompt_tokens_per_second(40000);
  status.set_requests(1);
  placer.OnStatus(0, status);
  placer.OnStatus(1, ReadyWorker("", v1::WORKER_ROLE_DECODE));
  for (const int index : {0, 1}) placer.SetUsable(index, true);
  EXPECT_EQ(placer.Assign({.prompt_tokens = 8000}).value().decode, 1);
}

// More combined workers than are all considered.
class PlacerTest : public testing::Test {
 protected:
  static constexpr int kWorkers = 100;

  PlacerTest() {
    for (int i = 0; i < kWorkers; ++i) {
      placer_.OnStatus(i, ReadyWorker("", v1::WORKER_ROLE_DECODE));
      placer_.SetUsable(i, true);
    }
    std::vector<int32_t> prompt(4096);
    std::iota(prompt.begin(), prompt.end(), 0);
    demand_ = {.prompt_tokens = 4096, .pages = PagesOf("", prompt, 16)};
  }

  void Report(int worker, int first, int end, bool added) {
    v1::CacheEvents events;
    const auto ids = demand_.pages->ids.begin();
    (added ? events.mutable_added() : events.mutable_removed())
        ->Add(ids + first, ids + end);
    placer_.OnCache(worker, events);
  }

  Placement Serve() {
    Placement placement = placer_.Assign(demand_).value();
    placer_.OnPromptDone(placement);
    placer_.OnEnd(placement);
    return placement;
  }

  Placer placer_{std::vector<bool>(kWorkers, false)};
  Demand demand_;
};

TEST_F(PlacerTest, FollowsWhatWorkersHoldAndForget) {
  Report(77, 0, 200, /*added=*/true);
  Report(88, 0, 120, /*added=*/true);
  EXPECT_EQ(Serve().decode, 77);
  EXPECT_EQ(Serve().uncached_tokens, 56 * 16);
  Report(77, 100, 200, /*added=*/false);
  EXPECT_EQ(Serve().decode, 88);
  placer_.OnCache(88, Proto<v1::CacheEvents>("reset: true"));
  EXPECT_EQ(Serve().decode, 77);
  placer_.ForgetCache(77);
  EXPECT_EQ(Serve().uncached_tokens, 4096);
}

TEST_F(PlacerTest, HostMemoryCostsMoreThanThePoolAndLessThanComputing) {
  const auto report_host = [&](int worker, int first, int end, bool added) {
    v1::CacheEvents events;
    const auto ids = demand_.pages->ids.begin();
    (added ? events.mutable_host_added() : events.mutable_host_removed())
        ->Add(ids + first, ids + end);
    placer_.OnCache(worker, events);
  };
  auto status = ReadyWorker("", v1::WORKER_ROLE_DECODE);
  status.set_page_size(16);
  status.set_page_bytes(2'000'000);
  status.set_pages_total(1000);
  placer_.OnStatus(77, status);
  Report(77, 0, 60, /*added=*/true);
  report_host(77, 40, 200, /*added=*/true);
  Report(77, 50, 60, /*added=*/false);
  Report(88, 0, 180, /*added=*/true);
  const Placement placement = Serve();
  EXPECT_EQ(placement.decode, 77);
  EXPECT_EQ(placement.uncached_tokens, 56 * 16);
  EXPECT_EQ(placement.new_tokens, 206 * 16);
  EXPECT_NEAR(placement.seconds, 56 * 16 / 1e4 + 150 * 2e6 / 20e9, 1e-9);

  status.mutable_host_cache()->set_pages_restored(100);
  status.mutable_host_cache()->set_restore_seconds(1);
  placer_.OnStatus(77, status);
  EXPECT_EQ(Serve().decode, 88);  // Its restores have turned out slow.
  placer_.ForgetCache(88);
  report_host(77, 45, 200, /*added=*/false);
  EXPECT_EQ(Serve().uncached_tokens, 206 * 16);
}

TEST_F(PlacerTest, ABurstOfOnePromptIsComputedOnce) {
  const int first = placer_.Assign(demand_).value().decode;
  EXPECT_EQ(placer_.Assign(demand_).value().decode, first);
  EXPECT_NE(placer_.Assign({.prompt_tokens = 4096}).value().decode, first);
}

TEST_F(PlacerTest, FindsTheOneQueueWithRoomAlthoughOthersAreLessBusy) {
  auto status = ReadyWorker("", v1::WORKER_ROLE_DECODE);
  status.set_requests(2);
  status.set_max_running(1);
  status.set_max_waiting(1);
  for (int i = 0; i < kWorkers; ++i) placer_.OnStatus(i, status);
  status.set_requests(3);
  status.set_max_waiting(3);
  placer_.OnStatus(55, status);
  const Placement placement = placer_.Assign({}).value();
  EXPECT_EQ(placement.decode, 55);
  EXPECT_FALSE(placement.overloaded);
  EXPECT_TRUE(placer_.Assign({}).value().overloaded);
}

TEST_F(PlacerTest, FindsTheOneWorkerThatWillDo) {
  auto status = ReadyWorker("", v1::WORKER_ROLE_DECODE);
  status.set_requests(9);
  status.mutable_model()->set_weights_fingerprint("w");
  status.mutable_model()->set_max_context(2000000);
  placer_.OnStatus(55, status);
  EXPECT_EQ(placer_.Assign({.prompt_tokens = 1500000}).value().decode, 55);
  EXPECT_EQ(placer_.Assign({.weights = "w"}).value().decode, 55);
}

}  // namespace
}  // namespace baton::router
