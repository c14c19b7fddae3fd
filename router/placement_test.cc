#include "router/placement.h"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace baton::router {
namespace {

const Demand kSmall{.prompt_tokens = 10};

Candidate Prefill(int load) {
  return {.is_prefill = true, .usable = true, .load = load, .max_context = 100};
}

Candidate Decode(int load, std::vector<int> linked = {}) {
  return {.usable = true,
          .load = load,
          .max_context = 100,
          .linked = std::move(linked)};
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
  workers[1].linking = true;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
  workers[1].linking = false;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 1);
}

TEST(Place, PrefersALinkedWorkerOnlyAtEqualLoad) {
  std::vector workers = {Prefill(0), Decode(1), Decode(1, {0})};
  EXPECT_EQ(Place(workers, kSmall).value().decode, 2);
  workers[1].load = 0;
  EXPECT_EQ(Place(workers, kSmall).value().decode, 1);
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
