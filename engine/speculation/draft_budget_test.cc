// The budget against a made-up card and drafter, in made-up time.
#include "engine/speculation/draft_budget.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "engine/step_limits.h"

namespace baton {
namespace {

using kernels::DraftLimits;
using kernels::Verdict;

constexpr int32_t kDrafts = 3;
constexpr int32_t kMostRequests = 256;

// Bound by memory up to about a hundred rows, and then by arithmetic.
StepCosts::Curves CardWhoseDraftsCost(double share) {
  const auto curve = [](int32_t most, double scale) {
    CostCurve costs;
    for (const int32_t rows : GraphSizes(most)) {
      costs[rows] = scale * std::max(4e-3 + 5e-6 * rows, 1e-3 + 3.5e-5 * rows);
    }
    return costs;
  };
  return {curve(kMostRequests * (1 + kDrafts), 1), curve(kMostRequests, share),
          /*padded=*/true};
}

struct World {
  int32_t requests = 0;
  double rate = 0;      // Of acceptance, for a draft whose predecessors were.
  int64_t context = 0;  // Of each request.
  double row_attention =
      0;  // What a draft's row pays for it, over what the first does.
  int32_t prompt_rows = 0;
  StepCosts card{CardWhoseDraftsCost(0.06)};

  StepLoad Load() const {
    return {.requests = requests,
            .other_rows = prompt_rows,
            .context = context * requests,
            .other_context = int64_t{prompt_rows} * prompt_rows / 2};
  }

  double Seconds(DraftLimits drafts) const {
    const double attention =
        4e-8 * static_cast<double>(context) *
        (requests * (1 + 0.03 * drafts.depth) + row_attention * drafts.budget);
    return attention + card.Seconds(Load().With(drafts));
  }

  // Tokens a second, at the best depth that verifies all its drafts, or at
  // none.
  double BestFixedSpeed() const {
    double best = 0;
    double tokens = 0;
    for (int32_t depth = 0; depth <= kDrafts; ++depth) {
      tokens += requests * std::pow(rate, depth);
      best = std::max(best, tokens / Seconds({depth, depth * requests}));
    }
    return best;
  }

  // The drafter is equally sure of every draft. Returns the expected speed of
  // the choices made, so that luck does not count.
  double Run(DraftBudget& budget, int steps) {
    double tokens = 0;
    double seconds = 0;
    for (int step = 0; step < steps; ++step) {
      const DraftLimits drafts = budget.Choose(Load());
      std::vector<Verdict> verdicts(
          requests, {.offered = static_cast<uint8_t>(drafts.depth),
                     .surprises = {20, 40, 60}});
      tokens += requests;
      for (int32_t row = 0; row < drafts.budget; ++row) {
        Verdict& verdict = verdicts[row % requests];
        if (verdict.accepted == verdict.verified++ &&
            std::bernoulli_distribution(rate)(random)) {
          ++verdict.accepted;
        }
        tokens += std::pow(rate, verdict.verified);
      }
      seconds += Seconds(drafts);
      const double jitter = std::normal_distribution(1.0, 0.01)(random);
      budget.Observe(Load().With(drafts), verdicts, Seconds(drafts) * jitter);
    }
    return tokens / seconds;
  }

  std::mt19937 random{1};
};

TEST(DraftBudget, AFixedOneVerifiesEveryDraft) {
  DraftBudget budget(kDrafts, std::nullopt);
  World{.requests = 200}.Run(budget, 5);
  EXPECT_EQ(budget.Choose({200}), (DraftLimits{3, 600}));
  EXPECT_EQ(budget.stats().proposed[2], 1000);
  EXPECT_EQ(budget.stats().accepted[0], 0);
  EXPECT_EQ(budget.stats().request_steps, 1000);
}

TEST(DraftBudget, MatchesTheBestFixedSettingAtEveryLoadAndRate) {
  for (const int32_t requests : {1, 3, 16, 40, 64, 128, 256}) {
    for (const double rate : {0.0, 0.1, 0.3, 0.5, 0.7, 0.9}) {
      World world{requests, rate};
      DraftBudget budget(kDrafts, world.card);
      world.Run(budget, 20);
      EXPECT_GE(world.Run(budget, 300) / world.BestFixedSpeed(), 0.97)
          << requests << " requests at a rate of " << rate;
    }
  }
}

TEST(DraftBudget, FollowsTheLoadAndTheDrafts) {
  World world;
  DraftBudget budget(kDrafts, world.card);
  for (const auto& [requests, rate, depth] : {std::tuple{4, 0.7, 3},
                                              {256, 0.7, 0},
                                              {4, 0.7, 3},
                                              {4, 0.0, 0},
                                              {4, 0.9, 3}}) {
    world.requests = requests;
    world.rate = rate;
    world.Run(budget, 400);
    // A few choices are trials.
    int as_expected = 0;
    for (int i = 0; i < 20; ++i)
      as_expected += budget.Choose(world.Load()).depth == depth ? 1 : 0;
    EXPECT_GE(as_expected, 15) << requests << " requests at a rate of " << rate;
  }
}

void ExpectNearTheBest(World& world, DraftBudget& budget, const char* where) {
  world.Run(budget, 300);
  EXPECT_GE(world.Run(budget, 300) / world.BestFixedSpeed(), 0.97) << where;
}

TEST(DraftBudget, LearnsWhatLongContextsCostAndNotOfShortOnes) {
  World world{.requests = 256, .rate = 0.6, .context = 5000};
  DraftBudget budget(kDrafts, world.card);
  ExpectNearTheBest(world, budget, "reading the cache makes rows look cheap");
  world = {.requests = 32, .rate = 0.7, .context = 30000, .row_attention = 1};
  ExpectNearTheBest(world, budget, "each row pays for attention");
  world.context = 100;
  ExpectNearTheBest(world, budget, "short contexts again");
}

TEST(DraftBudget, LearnsWhilePromptsShareEveryStep) {
  World world{.requests = 32,
              .rate = 0.6,
              .context = 30000,
              .row_attention = 1,
              .prompt_rows = 200};
  DraftBudget budget(kDrafts, world.card);
  ExpectNearTheBest(world, budget, "no draft pays");
}

TEST(DraftBudget, CorrectsCurvesThatWereMeasuredWrongOrInPart) {
  World world{
      .requests = 8, .rate = 0.4, .card = StepCosts(CardWhoseDraftsCost(0.5))};
  DraftBudget hopeful(kDrafts, StepCosts(CardWhoseDraftsCost(0.06)));
  ExpectNearTheBest(world, hopeful, "drafts are dearer than measured");

  StepCosts::Curves flat = CardWhoseDraftsCost(0.06);
  flat.measured_rows = 4;
  for (auto& [rows, seconds] : flat.verify) seconds = 4e-3;
  world = {.requests = 200, .rate = 0.4};
  DraftBudget ignorant(kDrafts, StepCosts(flat));
  ExpectNearTheBest(world, ignorant, "only four rows were measured");
}

TEST(DraftBudget, ALongPromptDoesNotMakeDraftsLookFree) {
  World world{.requests = 64, .rate = 0.1};
  DraftBudget budget(kDrafts, world.card);
  world.Run(budget, 100);
  int32_t drafts = 0;
  for (int step = 0; step < 10; ++step)
    drafts += budget.Choose({64, 4096}).budget;
  EXPECT_LE(drafts, 3 * 64);
}

}  // namespace
}  // namespace baton
