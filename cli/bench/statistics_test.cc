#include "cli/bench/statistics.h"

#include <gtest/gtest.h>

namespace baton::bench {
namespace {

// It arrives at 1 s.
Record Completed(double ttft, double e2e, int tokens) {
  return {.outcome = kCompleted,
          .arrival = 1,
          .admitted = 1,
          .sent = 1,
          .first_token = 1 + ttft,
          .end = 1 + e2e,
          .asked_tokens = tokens,
          .has_usage = true,
          .prompt_tokens = 100,
          .output_tokens = tokens};
}

TEST(DistributionTest, InterpolatesBetweenSamples) {
  const Distribution times({0.004, 0.001, 0.010, 0.002});
  EXPECT_DOUBLE_EQ(times.mean(), 4.25);
  EXPECT_DOUBLE_EQ(times.Percentile(0), 1);
  EXPECT_DOUBLE_EQ(times.Percentile(50), 3);
  EXPECT_DOUBLE_EQ(times.Percentile(90), 8.2);
  EXPECT_DOUBLE_EQ(times.max(), 10);
  EXPECT_EQ(Distribution({2.0}).Percentile(99), 2000);
  EXPECT_EQ(Distribution(std::vector<double>()).count(), 0);
}

TEST(LimitsTest, EachMustBeMet) {
  const Record record = Completed(0.5, 1.5, 5);  // 250 ms for each token.
  EXPECT_TRUE(WithinLimits(record, {500, 250, 1500}));
  EXPECT_TRUE(WithinLimits(record, {0, 0, 0}));
  EXPECT_FALSE(WithinLimits(record, {499, 250, 1500}));
  EXPECT_FALSE(WithinLimits(record, {500, 249, 1500}));
  EXPECT_FALSE(WithinLimits(record, {500, 250, 1499}));
  EXPECT_TRUE(WithinLimits(Completed(0.5, 0.75, 1), {500, 1, 0}));
  EXPECT_FALSE(WithinLimits({.outcome = kRejected}, {0, 0, 0}));
}

TEST(SummaryTest, MeasuresOnlyCompletedRequests) {
  Recording recording{.records = {Completed(0.5, 1.5, 5),
                                  Completed(3, 3, 1),
                                  Completed(9, 9, 9),
                                  {.outcome = kRejected},
                                  {.outcome = "timeout", .message = "later"},
                                  {}},
                      .duration = 4};
  recording.records[0].cached_tokens = 25;
  recording.records[0].gaps = {0.25, 0.75};
  recording.records[2].outcome = "timeout";
  recording.records[2].message = "first";
  recording.records[2].gaps = {9};
  const Summary summary = Summarize(recording, {2000, 0, 0});
  EXPECT_EQ(summary.sent, 6);
  EXPECT_EQ(summary.rejected, 1);
  EXPECT_EQ(summary.failed, 2);
  EXPECT_EQ(summary.unfinished, 1);
  ASSERT_EQ(summary.errors.size(), 1);
  EXPECT_EQ(summary.errors.at("timeout").example, "first");
  EXPECT_EQ(summary.throughput, 0.5);
  EXPECT_EQ(summary.goodput, 0.25);
  EXPECT_EQ(summary.output_rate, 1.5);
  EXPECT_EQ(summary.prompt_rate, 50);
  EXPECT_EQ(summary.cached_share, 0.25);
  EXPECT_EQ(summary.ttft.mean(), 1750);
  EXPECT_EQ(summary.tpot.mean(), 250);
  EXPECT_EQ(summary.gap.mean(), 500);
  EXPECT_EQ(summary.e2e.max(), 3000);
  EXPECT_TRUE(summary.warnings.empty());
}

TEST(SummaryTest, TellsTheCapFromASlowClient) {
  Recording recording{.records = {Completed(3, 4, 2)}, .duration = 10};
  recording.records[0].sent = 3;
  EXPECT_TRUE(Summarize(recording, {}).fell_behind);
  EXPECT_EQ(Summarize(recording, {}).held_back, 0);

  recording.records[0].admitted = 3;
  EXPECT_FALSE(Summarize(recording, {}).fell_behind);
  EXPECT_EQ(Summarize(recording, {}).held_back, 1);

  recording.busy = 9.5;
  EXPECT_TRUE(Summarize(recording, {}).fell_behind);
  recording.busy = 1;
  recording.longest_stall = 0.5;
  EXPECT_TRUE(Summarize(recording, {}).fell_behind);
}

}  // namespace
}  // namespace baton::bench
