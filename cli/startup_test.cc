#include "cli/startup.h"

#include <gtest/gtest.h>

namespace baton::cli {
namespace {

using Link = v1::GetStatusResponse::Link;

class StartupWatchTest : public testing::Test {
 protected:
  StartupWatchTest() {
    worker_->mutable_status()->set_id("d");
    worker_->mutable_status()->set_state(v1::WORKER_STATE_READY);
    link_->set_prefill_id("p");
    link_->set_decode_id("d");
    link_->set_state(Link::STATE_READY);
    report_.set_healthy(true);
  }

  std::string At(int seconds) {
    const auto result = watch_.Observe(
        report_, StartupWatch::Time() + std::chrono::seconds(seconds));
    return result.ok() ? *result
                       : "error: " + std::string(result.status().message());
  }

  StartupWatch watch_;
  v1::GetStatusResponse report_;
  v1::GetStatusResponse::Worker* worker_ = report_.add_workers();
  Link* link_ = report_.add_links();
};

TEST_F(StartupWatchTest, WaitsForHealth) {
  report_.set_healthy(false);
  EXPECT_EQ(At(0), "the router");
  report_.set_healthy(true);
  EXPECT_EQ(At(1), "");
}

TEST_F(StartupWatchTest, WaitsForASlowWorker) {
  worker_->mutable_status()->set_state(v1::WORKER_STATE_STARTING);
  worker_->set_problem("not reached yet");
  EXPECT_EQ(At(0), "d");
  EXPECT_EQ(At(1000), "d");
}

TEST_F(StartupWatchTest, FailsOnAWorkerThatStaysUnusable) {
  worker_->set_problem("another tokenizer");
  EXPECT_EQ(At(0), "d");
  EXPECT_EQ(At(3), "error: the router cannot use d: another tokenizer");
}

TEST_F(StartupWatchTest, FailsAtOnceOnARefusedLinkEvenIfHealthy) {
  link_->set_state(Link::STATE_REFUSED);
  link_->set_problem("page_size");
  EXPECT_EQ(At(0), "error: the link from p to d was refused: page_size");
}

TEST_F(StartupWatchTest, FailsOnALinkAfterAnUnbrokenMinute) {
  link_->set_problem("timed out");
  link_->set_state(Link::STATE_CONNECTING);
  EXPECT_EQ(At(0), "the link from p to d");
  link_->set_state(Link::STATE_READY);
  EXPECT_EQ(At(30), "");
  link_->set_state(Link::STATE_CONNECTING);
  EXPECT_EQ(At(40), "the link from p to d");
  EXPECT_EQ(At(99), "the link from p to d");
  EXPECT_EQ(At(100),
            "error: the link from p to d has been failing for 60 s: timed out");
}

}  // namespace
}  // namespace baton::cli
