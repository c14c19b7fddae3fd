#include "cli/status.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <nlohmann/json.hpp>

namespace baton::cli {
namespace {

v1::GetStatusResponse SpeculatingFleet() {
  v1::GetStatusResponse report;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(workers { status { id: "plain" } }
         workers { status { id: "idle" speculation {
           drafter: "ngram" proposed_by_depth: 0 accepted_by_depth: 0 } } }
         workers { status {
           id: "busy" drafts_proposed: 120 drafts_accepted: 70
           speculation {
             drafter: "eagle3" dynamic: true request_steps: 100
             proposed_by_depth: [80, 40, 0] accepted_by_depth: [60, 10, 0]
             batch: 4 depth: 2 budget: 7 } } })",
      &report));
  return report;
}

TEST(StatusTable, HasARowForEachWorkerWithADrafter) {
  EXPECT_THAT(StatusTable(SpeculatingFleet()), testing::EndsWith(R"(

WORKER  DRAFTER  ACCEPTED/PROPOSED  BY DEPTH   TOKENS/STEP  BATCH  DEPTH  BUDGET
idle    ngram    0/0                -          -            0      0      0 (fixed)
busy    eagle3   70/120             75% 25% -  1.70         4      2      7 (dynamic)
)"));
}

TEST(StatusJson, GivesNullForWhatHasNotBeenMeasured) {
  const OrderedJson workers =
      ParseOrderedJson(StatusJson(SpeculatingFleet())).value().at("workers");
  EXPECT_TRUE(workers[0].at("speculation").is_null());
  EXPECT_TRUE(workers[1].at("speculation").at("tokens_per_step").is_null());
  EXPECT_EQ(workers[2].at("speculation"), ParseOrderedJson(R"({
    "drafter": "eagle3", "dynamic": true,
    "proposed_by_depth": [80, 40, 0], "accepted_by_depth": [60, 10, 0],
    "acceptance_by_depth": [0.75, 0.25, null],
    "request_steps": 100, "tokens_per_step": 1.7,
    "batch": 4, "depth": 2, "budget": 7})")
                                              .value());
}

}  // namespace
}  // namespace baton::cli
