#include "cli/sizing/autoscaler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "bench/hindsight.h"
#include "bench/sweep.h"
#include "cli/sizing/recommend.h"

namespace baton::sizing {
namespace {

constexpr Targets kTargets = {.first_token = 2, .between_tokens = 0.03};

// Workers that share a steady load evenly, and appear as soon as asked for. A
// prompt takes half a second, and a step 5 ms and 0.5 ms for each request.
class AutoscalerTest : public testing::Test {
 protected:
  void Start(const Policy& policy, const Counts& counts) {
    autoscaler_.emplace(policy);
    asked_ = counts;
    Follow();
  }

  void Follow() {
    for (const Role role : kRoles) {
      while (std::ssize(workers_[role]) < asked_[role]) {
        workers_[role].push_back({.incarnation = ++incarnations_,
                                  .role = role,
                                  .gpus = gpus_each_[role],
                                  .max_running = 256,
                                  .pages_total = 1000});
      }
      workers_[role].resize(asked_[role]);
    }
  }

  void Serve(double rate) {
    now_ += kDefaultInterval;
    const double requests = rate * kDefaultInterval;
    for (Sample& worker : workers_.prefill) {
      const double share = requests / asked_.prefill;
      const double busy = std::min(kDefaultInterval, share / 2);
      worker.counters.requests_received += share;
      worker.counters.prompt_tokens_received += 10000 * share;
      worker.counters.prompt_tokens_computed += 20000 * busy;
      worker.counters.busy_seconds += busy;
    }
    for (Sample& worker : workers_.decode) {
      const double token_rate = output_tokens_ * rate / asked_.decode;
      const double step = 0.005 / std::max(0.05, 1 - 0.0005 * token_rate);
      worker.requests = static_cast<int>(token_rate * step);
      worker.pages_pinned = std::min(1000, pages_each_ * worker.requests);
      worker.counters.requests_received += requests / asked_.decode;
      worker.counters.tokens_generated += token_rate * kDefaultInterval;
      worker.counters.generating_seconds +=
          token_rate * kDefaultInterval * step;
      worker.counters.busy_seconds += rate > 0 ? kDefaultInterval : 0;
    }
  }

  // Returns how many changes were made.
  int Run(double seconds, double rate) {
    int changes = 0;
    for (const double end = now_ + seconds; now_ < end;) {
      Serve(rate);
      std::vector<Sample> all = others_;
      for (const Role role : kRoles)
        all.insert(all.end(), workers_[role].begin(), workers_[role].end());
      last_ = autoscaler_->Decide(now_, all, asked_);
      for (const Role role : kRoles)
        changes += last_[role].to != asked_[role] ? 1 : 0;
      asked_ = {last_.prefill.to, last_.decode.to};
      Follow();
      most_ = std::max(most_, asked_.prefill + asked_.decode);
    }
    return changes;
  }

  std::optional<Autoscaler> autoscaler_;
  double output_tokens_ = 100;
  int pages_each_ = 1;
  Counts gpus_each_ = {1, 1};
  Counts asked_;
  ByRole<std::vector<Sample>> workers_;
  std::vector<Sample> others_;
  ByRole<Decision> last_;
  int most_ = 0;
  double now_ = 0;
  uint64_t incarnations_ = 0;
};

TEST_F(AutoscalerTest, SizesPrefillByItsWorkAndThenLeavesItAlone) {
  Start({.targets = kTargets, .gpus = 50}, {1, 1});
  Run(600, 10);
  EXPECT_EQ(asked_, (Counts{6, 1}));
  EXPECT_EQ(Run(3600, 10), 0);
  EXPECT_NE(last_.prefill.reason.find("10.0 requests a second"),
            std::string::npos);
}

TEST_F(AutoscalerTest, ATighterFirstTokenNeedsMorePrefill) {
  Start({.targets = {0.6, 0.03}, .gpus = 50}, {1, 1});
  Run(600, 10);
  EXPECT_GT(asked_.prefill, 7);
  EXPECT_EQ(asked_.decode, 1);
}

TEST_F(AutoscalerTest, SizesDecodeByTheTimeBetweenTokens) {
  output_tokens_ = 4000;  // Two workers would do nothing but attend.
  Start({.targets = kTargets, .gpus = 50}, {1, 1});
  Run(1800, 1);
  EXPECT_EQ(asked_.decode, 3);
  EXPECT_TRUE(last_.decode.reason.starts_with("30 ms between tokens"));
}

TEST_F(AutoscalerTest, DoesNotGoBackToACountThatProvedTooFew) {
  output_tokens_ = 4000;  // From four workers, two look enough.
  Start({.targets = kTargets, .gpus = 50}, {1, 4});
  Run(600, 1);
  EXPECT_EQ(asked_.decode, 3);
  EXPECT_EQ(Run(3000, 1), 0);
  Run(300, 0.1);
  EXPECT_EQ(asked_.decode, 1);
}

TEST_F(AutoscalerTest, SizesDecodeByItsCache) {
  output_tokens_ = 1000;
  pages_each_ = 100;
  Start({.targets = kTargets, .gpus = 50}, {1, 1});
  Run(600, 1);
  EXPECT_EQ(asked_.decode, 2);
  EXPECT_TRUE(last_.decode.reason.starts_with("a cache under 90% full"));
}

TEST_F(AutoscalerTest, ShrinksOnlyAfterTheDelay) {
  Start({.targets = kTargets,
         .gpus = 50,
         .least = {2, 1},
         .scale_down_delay = 300},
        {6, 1});
  Run(600, 10);
  EXPECT_EQ(Run(295, 0), 0);
  Run(600, 0);
  EXPECT_EQ(asked_, (Counts{2, 1}));
}

TEST_F(AutoscalerTest, DoesNotFollowALoadThatSwingsQuickly) {
  Start({.targets = kTargets, .gpus = 50}, {6, 1});
  int changes = 0;
  for (int swing = 0; swing < 60; ++swing) {
    if (swing == 10) changes = 0;
    changes += Run(25, 4) + Run(25, 14);
  }
  EXPECT_EQ(changes, 0);
}

TEST_F(AutoscalerTest, SharesAShortBudgetAndNeverPassesIt) {
  output_tokens_ = 400;
  Start({.targets = kTargets, .gpus = 6}, {5, 1});
  Run(900, 10);
  EXPECT_EQ(asked_, (Counts{4, 2}));
  EXPECT_EQ(most_, 6);
  EXPECT_EQ(last_.prefill.limit, "limited by --gpus");
  EXPECT_EQ(Run(3600, 10), 0);
}

TEST_F(AutoscalerTest, AWorkerCountsAGpuForEachRank) {
  gpus_each_ = {4, 8};
  Start({.targets = kTargets, .gpus = 23}, {1, 1});
  Run(900, 10);
  EXPECT_EQ(asked_, (Counts{3, 1}));
  EXPECT_EQ(most_, 4);
  EXPECT_EQ(last_.prefill.limit, "limited by --gpus");
}

TEST_F(AutoscalerTest, ADrainingWorkerStillHasItsGpu) {
  others_ = {{.incarnation = 99, .state = Sample::State::kDraining}};
  Start({.targets = kTargets, .gpus = 3}, {1, 1});
  EXPECT_EQ(Run(300, 10), 0);
  EXPECT_TRUE(last_.prefill.limit.starts_with("waiting for a GPU"));
  others_.clear();
  Run(5, 10);
  EXPECT_EQ(asked_, (Counts{2, 1}));
}

TEST_F(AutoscalerTest, KeepsToTheLimitsFromTheFirstDecision) {
  Start({.targets = kTargets, .gpus = 50, .least = {1, 2}, .most = {3, 9}},
        {8, 1});
  Run(5, 10);
  EXPECT_EQ(asked_, (Counts{3, 2}));
  EXPECT_EQ(Run(600, 10), 0);
  EXPECT_EQ(last_.prefill.limit, "limited by --max-prefill");
}

TEST_F(AutoscalerTest, AnExcessIsMeasuredAndThenTakenFromWhatIsSpare) {
  Start({.targets = kTargets, .gpus = 8}, {20, 4});
  EXPECT_EQ(Run(15, 1), 0);
  Run(5, 1);
  EXPECT_EQ(asked_, (Counts{4, 4}));
}

TEST_F(AutoscalerTest, AnExcessIsNotTakenFromWhatTheLoadNeeds) {
  Start({.targets = kTargets, .gpus = 5}, {20, 4});
  Run(30, 10);
  EXPECT_EQ(asked_, (Counts{6, 1}));
  Run(120, 10);  // The budget is short, so it is shared after the delay.
  EXPECT_EQ(asked_, (Counts{4, 1}));
}

TEST_F(AutoscalerTest, AnExcessStaysDuringARolloutOrAnOutage) {
  Start({.targets = kTargets, .gpus = 8}, {20, 4});
  for (int i = 0; i < 50; ++i) {
    autoscaler_->LoseSight();
    ASSERT_EQ(Run(5, 1), 0);
  }
  for (Sample& worker : workers_.decode)
    worker.state = Sample::State::kStarting;
  EXPECT_EQ(Run(600, 1), 0);
  for (Sample& worker : workers_.decode) worker.state = Sample::State::kReady;
  EXPECT_EQ(Run(10, 1), 0);
  Run(5, 1);
  EXPECT_EQ(asked_, (Counts{4, 4}));
}

TEST_F(AutoscalerTest, KeepsANewWorkerForItsStartUpAndTheDelay) {
  Start({.targets = kTargets, .gpus = 50, .startup_seconds = 120}, {1, 1});
  Run(600, 1);
  ASSERT_EQ(asked_.decode, 1);
  // A queue that is gone again at once.
  others_ = {{.incarnation = 99,
              .role = kDecode,
              .requests = 2000,
              .requests_waiting = 2000,
              .max_running = 256}};
  Run(5, 1);
  others_.clear();
  const int raised = asked_.decode;
  ASSERT_GT(raised, 1);
  Run(175, 1);
  EXPECT_EQ(asked_.decode, raised);
  Run(5, 1);
  EXPECT_EQ(asked_.decode, 1);
}

TEST(LoadMeter, RequestsThatWaitForASeatDoNotMakePromptsLookCheap) {
  LoadMeter meter(60, 2);
  std::vector<Sample> workers = {{.incarnation = 1, .role = kPrefill},
                                 {.incarnation = 2, .role = kDecode}};
  Sample::Counters& prefill = workers[0].counters;
  Sample& decode = workers[1];
  // Of three requests a second, two reach prefill and take 0.25 s each.
  for (int now = 0; now < 60; ++now) {
    meter.Observe(now, workers);
    decode.counters.requests_received += 3;
    decode.requests = ++decode.requests_waiting;
    prefill.requests_received += 2;
    prefill.prompt_tokens_computed = prefill.prompt_tokens_received += 2000;
    prefill.busy_seconds += 0.5;
  }
  EXPECT_NEAR(meter.load().prefill.seconds_per_request, 0.25, 1e-6);
}

TEST_F(AutoscalerTest, AWorkerThatRestartsOrReappearsIsNoBurst) {
  Start({.targets = kTargets, .gpus = 50}, {6, 1});
  Run(600, 10);
  workers_.prefill[0].incarnation = 100;
  workers_.prefill[0].counters = {};
  workers_.decode[0].incarnation = 101;  // With all that it has counted.
  EXPECT_EQ(Run(600, 10), 0);
}

TEST_F(AutoscalerTest, WorkersThatAreSlowToStartAreNotAskedForTwice) {
  Autoscaler autoscaler({.targets = kTargets, .gpus = 50});
  Start({}, {1, 1});
  Counts asked = asked_;
  for (int i = 0; i < 200; ++i) {
    Serve(10);
    const auto decisions = autoscaler.Decide(
        now_, {{workers_.prefill[0], workers_.decode[0]}}, asked);
    asked = {decisions.prefill.to, decisions.decode.to};
    ASSERT_LE(asked.prefill, 7);
  }
  EXPECT_EQ(asked.prefill, 6);
}

TEST_F(AutoscalerTest, RemovesNothingOnWhatItCouldNotSee) {
  Start({.targets = kTargets, .gpus = 50}, {4, 2});
  EXPECT_EQ(Run(30, 0), 0);
  autoscaler_->LoseSight();
  now_ += 1000;
  EXPECT_EQ(Run(60, 0), 0);
  for (Sample& worker : workers_.decode)
    worker.state = Sample::State::kStarting;
  EXPECT_EQ(Run(600, 0), 0);
  for (Sample& worker : workers_.decode) worker.state = Sample::State::kReady;
  Run(70, 0);
  EXPECT_EQ(asked_, (Counts{1, 1}));
}

TEST_F(AutoscalerTest, ATargetOutOfReachDoesNotTakeTheWholeBudget) {
  Start({.targets = {0.01, 0.001}, .gpus = 100}, {1, 1});
  Run(900, 2);
  EXPECT_LE(most_, 10);
  for (const Role role : kRoles)
    EXPECT_TRUE(last_[role].limit.starts_with("the target is less than"));
}

TEST(Swept, FollowsTheSpeedsAndKeepsEveryRequest) {
  std::vector<bench::TraceRequest> even(5001);
  for (int i = 0; i < std::ssize(even); ++i) even[i].timestamp_ms = 1000.0 * i;
  const auto swept = bench::Swept(even, {1, 4, 1});
  const auto gap = [&](int i) {
    return swept[i + 1].timestamp_ms - swept[i].timestamp_ms;
  };
  EXPECT_NEAR(gap(0), 1000, 2);
  EXPECT_NEAR(gap(2500), 250, 1);
  EXPECT_NEAR(gap(4999), 1000, 2);
  EXPECT_NEAR(swept.back().timestamp_ms, 2e6, 1);
}

TEST(Simulated, StartUpsAndDrainsCountAsGpuTime) {
  // Two long replies, one on each decode worker, and then a short one.
  const bench::Scenario scenario{
      .trace = {{1, 0, 1000, 4000}, {2, 0, 1000, 4000}, {3, 100e3, 1000, 1}}};
  const bench::Replayed outcome =
      scenario.Run({1, 2}, [](double now, auto, auto) {
        return Counts{now >= 50 ? 2 : 1, now >= 5 ? 1 : 2};
      });
  EXPECT_NEAR(outcome.gpu_seconds.prefill, 100 + 50, 1e-6);
  EXPECT_NEAR(outcome.gpu_seconds.decode, 100 + 4000 * 4.32e-3, 0.5);
}

// Up to four times a rate that keeps one prefill worker busy, and down again.
bench::Scenario Sweep(int requests) {
  return {.trace = bench::Swept(
              bench::RandomRequests({1, 24000, 32}, requests, 1), {1, 4, 1}),
          .targets = {3, 0.03}};
}

TEST(Simulated, TheAutoscalerFollowsAFourfoldSweep) {
  const bench::Scenario scenario = Sweep(3000);
  int turns = 0;
  bool growing = true;
  const bench::Replayed scaled =
      scenario.RunAutoscaled({2, 1}, [&](double, const Decision& decision) {
        const bool grows = decision.to > decision.from;
        turns += std::exchange(growing, grows) != grows ? 1 : 0;
      });
  EXPECT_GE(scenario.ShareOnTime(scaled), bench::kWantedShare);
  EXPECT_EQ(turns, 1);
  EXPECT_GT(scaled.busy_seconds.prefill / scaled.gpu_seconds.prefill, 0.55);
}

TEST(Simulated, TheHindsightSearchImprovesOnItsFirstGuess) {
  const bench::Scenario scenario = Sweep(500);
  const bench::Hindsight guess = bench::SearchHindsight(scenario, 0).value();
  const bench::Hindsight best = bench::SearchHindsight(scenario, 16).value();
  EXPECT_LT(GpuHours(best.outcome), GpuHours(guess.outcome));
  EXPECT_GE(scenario.ShareOnTime(best.outcome), bench::kWantedShare);
}

TEST(Simulated, ThePlanIsEnoughWithAtMostOnePrefillWorkerToSpare) {
  const Workload workload = {8, 16384, 128};
  const Targets targets = {2, 0.012};
  const Recommendation plan =
      Recommend(bench::SimulatedWorker(), workload, targets).value();
  const bench::Scenario scenario{
      .trace = bench::RandomRequests(workload, 1000, 1), .targets = targets};
  const auto on_time = [&](int prefill, int decode) {
    return scenario.ShareOnTime(scenario.Run({prefill, decode})) >=
           bench::kWantedShare;
  };
  const auto [prefill, decode] = plan.split;
  EXPECT_TRUE(on_time(prefill, decode));
  EXPECT_FALSE(on_time(prefill - 2, decode));
  EXPECT_FALSE(on_time(prefill, decode - 1));
  EXPECT_FALSE(plan.combined_is_better());
  EXPECT_FALSE(on_time(0, prefill + decode - 1));
}

TEST(Simulated, ALightLoadIsBetterCombined) {
  const Workload workload = {10, 1024, 64};
  const Recommendation plan =
      Recommend(bench::SimulatedWorker(), workload, kTargets).value();
  ASSERT_TRUE(plan.combined_is_better());
  const bench::Scenario scenario{
      .trace = bench::RandomRequests(workload, 500, 1), .targets = kTargets};
  EXPECT_GE(scenario.ShareOnTime(scenario.Run({0, plan.combined.value()})),
            bench::kWantedShare);
}

}  // namespace
}  // namespace baton::sizing
