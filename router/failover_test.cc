#include "router/failover.h"

#include "router/test_support.h"

namespace baton::router {
namespace {

class Failover : public testing::Test {
 protected:
  absl::Status Die(absl::Duration after, bool drained = false) {
    policy_.OnTaken(now_);
    now_ += after;
    return policy_.OnFailure(Unavailable("gone"), drained, now_);
  }

  absl::Time now_ = absl::UnixEpoch();
  FailoverPolicy policy_{/*admitted=*/false, absl::Seconds(5)};
};

TEST_F(Failover, ANewRequestDoesNotWaitForAWorker) {
  EXPECT_EQ(policy_.OnNoWorker(Unavailable("none"), now_), Unavailable("none"));
}

TEST_F(Failover, WorkersThatDrainUseUpNoRetry) {
  for (int i = 0; i < 9; ++i) {
    EXPECT_TRUE(
        policy_.OnFailure(Unavailable("draining"), /*drained=*/true, now_)
            .ok());
  }
}

TEST_F(Failover, OnlyDeathsInQuickSuccessionCount) {
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(Die(FailoverPolicy::kInnocentAfter).ok());
    EXPECT_TRUE(Die(absl::Seconds(1), /*drained=*/true).ok());
    // This worker never took it.
    EXPECT_TRUE(policy_.OnFailure(Unavailable("gone"), false, now_).ok());
    EXPECT_TRUE(policy_.OnFailure(ResourceExhausted("full"), false, now_).ok());
  }
  ExpectError(Die(absl::Seconds(1)), absl::StatusCode::kInternal,
              "2 workers failed");
}

TEST_F(Failover, TheWaitEndsWithItsFirstCause) {
  ASSERT_TRUE(Die(absl::Seconds(1)).ok());
  const absl::Status none = Unavailable("none");
  EXPECT_TRUE(policy_.OnNoWorker(none, now_ + absl::Seconds(5)).ok());
  ExpectError(policy_.OnNoWorker(none, now_ + absl::Seconds(6)),
              absl::StatusCode::kUnavailable, "gone; no worker with the same");
}

TEST_F(Failover, AFullQueueIsWaitedOut) {
  ASSERT_TRUE(Die(absl::Seconds(1)).ok());
  for (int i = 0; i < 9; ++i) {
    now_ += absl::Seconds(1);
    EXPECT_TRUE(policy_.OnFailure(ResourceExhausted("full"), false, now_).ok());
    EXPECT_TRUE(policy_.OnNoWorker(Unavailable("none"), now_).ok());
  }
}

}  // namespace
}  // namespace baton::router
