#include "router/placement.h"

#include <gtest/gtest.h>

#include <vector>

namespace baton::router {
namespace {

const Demand kSmall{.prompt_tokens = 10};

Candidate Prefill(int load) {
  return {.is_prefill = true, .usable = true, .load = load, .max_context = 100};
}

Candidate Decode(int load, const std::vector<int>& linked = {}) {
  Candidate worker{.usable = true, .load = load, .max_context = 100};
  for (const int prefill : linked) worker.links[prefill] = 1e6;
  return worker;
}

// Among all of them, of which the first hold so many of the prompt's tokens.
std::optional<Placement> Place(const std::vector<Candidate>& workers,
                               const Demand& demand,
                               std::vector<int64_t> cached = {}) {
  cached.resize(workers.size());
  std::vector<Option> options(workers.size());
  for (int i = 0; i < std::ssize(workers); ++i) options[i] = {i, cached[i]};
  return router::Place(workers, options, demand);
}

TEST(Place, TakesTheLeastLoadedOfEachRoleAndTheFirstOnATie) {
  const std::vector workers = {Prefill(3),           Prefill(1),
                               Prefill(1),           Decode(5, {0, 1, 2}),
                               Decode(2, {0, 1, 2}), Decode(2, {0, 1, 2})};
  const Placement placement = Place(workers, kSmall).value();
  EXPECT_EQ(placement.decode, 4);
  EXPECT_EQ(placement.prefill, 1);
  EXPECT_FALSE(placement.prefill_unavailable);
}

TEST(Place, UsesOnlyLinkedPairs) {
  const std::vector workers = {Prefill(0), Prefill(9), Decode(0, {1})};
  EXPECT_EQ(Place(workers, kSmall).value().prefill, 1);
}

TEST(Place, CountsAFallbackOnlyIfThereArePrefillWorkers) {
  const Placement unlinked =
      Place(std::vector{Prefill(0), Decode(0)}, kSmall).value();
  EXPECT_FALSE(unlinked.prefill);
  EXPECT_TRUE(unlinked.prefill_unavailable);

  const Placement combined = Place(std::vector{Decode(0)}, kSmall).value();
  EXPECT_FALSE(combined.prefill);
  EXPECT_FALSE(combined.prefill_unavailable);
}

TEST(Place, NeedsAUsableDecodeWorker) {
  std::vector workers = {Prefill(0), Decode(0, {0}), Decode(7, {0})};
  workers[1].usable = false;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
  workers[2].usable = false;
  EXPECT_FALSE(Place(workers, kSmall));
}

TEST(Place, AvoidsAWorkerThatAwaitsItsFirstLink) {
  std::vector workers = {Prefill(0), Decode(0), Decode(7, {0})};
  workers[1].linking = 1;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
  workers[1].linking = 0;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 1);
}

TEST(Place, PrefersALinkedWorkerUnlessItIsBusier) {
  std::vector workers = {Prefill(0), Decode(1), Decode(1, {0})};
  EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
  workers[1].load = 0;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 1);
}

std::vector<Candidate> Roomy(std::vector<Candidate> workers) {
  for (Candidate& worker : workers) worker.max_context = 1 << 20;
  return workers;
}

const Demand kLong{.prompt_tokens = 10000};

TEST(Place, GoesToThePrefixUntilItsQueueOutweighsIt) {
  auto workers = Roomy({Prefill(0), Prefill(0), Decode(0, {0, 1})});
  workers[1].backlog = 5000;
  const Placement placement = Place(workers, kLong, {0, 8000}).value();
  EXPECT_EQ(placement.prefill, 1);
  EXPECT_EQ(placement.uncached_tokens, 2000);
  EXPECT_DOUBLE_EQ(placement.seconds, 0.5 + 0.2 + 0.01);
  workers[1].backlog = 1000000;
  EXPECT_EQ(Place(workers, kLong, {0, 8000}).value().prefill, 0);
}

TEST(Place, CountsTheSpeedOfWorkersAndLinks) {
  auto workers = Roomy({Prefill(0), Prefill(0), Decode(0, {0, 1})});
  workers[1].tokens_per_second *= 2;
  EXPECT_EQ(Place(workers, kLong).value().prefill, 1);
  workers[2].links[1] = 1000;
  EXPECT_EQ(Place(workers, kLong).value().prefill, 0);
}

TEST(Place, ExpectsADecodeWorkerToComputeLittleByItself) {
  auto workers = Roomy({Prefill(0), Decode(0, {0}), Decode(3, {0})});
  workers[2].local_prefill_tokens = 100;
  const Placement placement = Place(workers, kLong, {0, 0, 9950}).value();
  EXPECT_EQ(placement.decode, 2);
  EXPECT_EQ(placement.computer, 2);
  EXPECT_EQ(placement.prefill, 0);
}

TEST(Place, AvoidsWorkersWithoutRoomAndSaysIfAllAreFull) {
  std::vector workers = {Decode(0), Decode(7)};
  workers[0].free_tokens = 9;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 1);
  workers[1].max_load = 7;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 0);
  EXPECT_FALSE(Place(workers, kSmall).value().overloaded);
  workers[0].max_load = 0;
  EXPECT_TRUE(Place(workers, kSmall).value().overloaded);
}

TEST(Place, ResumesOnlyOnTheSameWeightsAndPrefersTheSameNumerics) {
  std::vector workers = {Decode(0), Decode(1), Decode(9)};
  workers[1].weights = workers[2].weights = "w";
  workers[2].numerics = "n";
  Demand demand{.prompt_tokens = 10, .weights = "w", .numerics = "n"};
  EXPECT_EQ(Place(workers, demand).value().decode, 2);
  demand.tried = {2};
  EXPECT_EQ(Place(workers, demand).value().decode, 1);
  demand.output_tokens = 91;
  EXPECT_FALSE(Place(workers, demand));
}

TEST(Place, ResumesUnderAnotherConfigOnlyIfOneOfTheTwoIsUnknown) {
  std::vector workers = {Decode(0), Decode(1), Decode(2)};
  workers[0].config = "other";
  workers[1].config = "c";
  EXPECT_EQ(Place(workers, {.weights = ""}).value().decode, 0);
  Demand demand{.weights = "", .config = "c"};
  EXPECT_EQ(Place(workers, demand).value().decode, 1);
  demand.tried = {1};
  EXPECT_EQ(Place(workers, demand).value().decode, 2);
}

TEST(Place, GivesANewFeatureToNoOldWorkerOfEitherRole) {
  for (const bool grammar : {true, false}) {
    std::vector workers = {Prefill(0), Prefill(5), Decode(0, {0, 1}),
                           Decode(5, {0, 1})};
    const Demand demand{.feature = NewestFeature(grammar, !grammar)};
    EXPECT_FALSE(Place(workers, demand));
    workers[3].protocol_version = 2;
    EXPECT_EQ(Place(workers, demand).value().decode, 3);
    EXPECT_EQ(Place(workers, demand).value().prefill, std::nullopt);
    workers[1].protocol_version = 3;
    EXPECT_EQ(Place(workers, demand).value().prefill, 1);
    EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
    EXPECT_EQ(Place(workers, kSmall).value().prefill, 0);
  }
}

TEST(Place, GivesAnImageOnlyToWorkersOfEitherRoleThatTakeItsSize) {
  std::vector workers = {Prefill(0), Prefill(5), Decode(0, {0, 1}),
                         Decode(5, {0, 1})};
  for (size_t i = 0; i < workers.size(); ++i) {
    workers[i].protocol_version = 3;
    workers[i].max_image_tokens = i % 2 == 0 ? 5 : 6;
  }
  const PromptImage images[] = {{.begin = 0, .end = 6}, {.begin = 7, .end = 9}};
  const Demand demand{.feature = NewestFeature(false, false, images)};
  EXPECT_EQ(Place(workers, demand).value().decode, 3);
  EXPECT_EQ(Place(workers, demand).value().prefill, 1);
}

TEST(PagesOf, DiffersFromThePageInWhichTwoImagesDo) {
  const std::vector<int32_t> prompt(48, 7);
  const auto ids = [&](uint8_t picture) {
    const PromptImage image{.begin = 20, .end = 24, .digest = {picture}};
    return PagesOf("", prompt, 16, {&image, 1})->ids;
  };
  EXPECT_EQ(ids(1), ids(1));
  EXPECT_EQ(ids(1)[0], ids(2)[0]);
  EXPECT_NE(ids(1)[1], ids(2)[1]);
  EXPECT_NE(ids(1)[2], ids(2)[2]);
}

TEST(Place, NeverReturnsToAWorkerThatWasTried) {
  const std::vector workers = {Decode(0), Decode(7)};
  EXPECT_EQ(Place(workers, {.tried = {0}}).value().decode, 1);
  EXPECT_FALSE(Place(workers, {.tried = {0, 1}}));
}

TEST(Place, AvoidsWorkersThatAreTooSmall) {
  std::vector workers = {Prefill(0), Decode(0, {0}), Decode(7, {0})};
  workers[2].max_context = 200;
  EXPECT_EQ(Place(workers, {90, 10}).value().decode, 1);
  EXPECT_EQ(Place(workers, {90, 11}).value().decode, 2);
  EXPECT_EQ(Place(workers, {90, 500}).value().decode, 2);
  EXPECT_EQ(Place(workers, {99, 1}).value().prefill, 0);
  EXPECT_TRUE(Place(workers, {100, 1}).value().prefill_unavailable);
}

}  // namespace
}  // namespace baton::router
