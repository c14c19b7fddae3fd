// What every transport must do, between real processes.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <thread>

#include "absl/time/clock.h"
#include "common/status.h"
#include "kvtransfer/testing/sides.h"

namespace baton::kvtransfer::testing {
namespace {

// Seven pages are more than one staging buffer holds.
constexpr int32_t kPages = 9;
constexpr int64_t kPageBytes = (2560 << 10) + 16;
constexpr Slice kWhole{0, kPageBytes};
constexpr uint64_t kOurs = 1;
constexpr uint64_t kTheirs = 2;

struct Case {
  std::string name;
  Setup setup;
  std::string kind;
  bool staged = false;
};

void PrintTo(const Case& value, std::ostream* out) { *out << value.name; }

class Conformance : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (setup_.device == "cuda" && kernels::CountCudaDevices() == 0)
      GTEST_SKIP() << "no GPU";
    setup_.pages = kPages;
    setup_.page_bytes = kPageBytes;
  }

  void Start(absl::Duration timeout = absl::Seconds(20)) {
    peer_.emplace(setup_, kTheirs);
    side_.emplace(setup_, kOurs, ServiceOptions{.timeout = timeout});
    link_ = peer_->LinkFrom(*side_).value();
  }

  absl::Status Pull(const std::vector<int32_t>& from,
                    const std::vector<int32_t>& to, Slice slice = kWhole) {
    return link_->Pull(peer_->Announce(from, slice), to).status();
  }

  bool Holds(int32_t page, uint64_t seed, int32_t of_page) {
    return side_->Download(page) == PageContents(setup_, seed, of_page);
  }

  testing::Setup setup_ = GetParam().setup;
  std::optional<Peer> peer_;
  std::optional<Side> side_;
  std::unique_ptr<Link> link_;
};

TEST_P(Conformance, MovesScatteredPagesAndSlicesAndNothingElse) {
  Start();
  EXPECT_EQ(link_->path().kind(), GetParam().kind);
  EXPECT_EQ(link_->path().staged(), GetParam().staged);
  const std::vector from = {8, 2, 3, 4, 0, 6, 5};
  const std::vector to = {0, 6, 7, 8, 3, 2, 1};
  ASSERT_TRUE(Pull(from, to).ok());
  ASSERT_TRUE(Pull({1}, {4}, {4096, 48}).ok());
  EXPECT_GT(link_->Measure().value(), 0);

  for (size_t i = 0; i < to.size(); ++i)
    EXPECT_TRUE(Holds(to[i], kTheirs, from[i])) << i;
  EXPECT_TRUE(Holds(5, kOurs, 5));
  std::vector<uint64_t> partly = PageContents(setup_, kOurs, 4);
  std::copy_n(&PageContents(setup_, kTheirs, 1)[512], 6, &partly[512]);
  EXPECT_TRUE(side_->Download(4) == partly);
  EXPECT_EQ(side_->service().checksum_mismatches(), 0);
}

// Every receiver pulls from every sender at once, in opposite orders.
TEST_P(Conformance, CrossedTransfersDoNotDeadlock) {
  Start();
  const Peer second_peer(setup_, 3);
  Side second_side(setup_, 4);
  const Peer* peers[] = {&*peer_, &second_peer};
  Side* sides[] = {&*side_, &second_side};
  {
    std::vector<std::jthread> threads;
    for (int32_t i = 0; i < 4; ++i) {
      const Peer& peer = *peers[(i + i / 2) % 2];
      const std::shared_ptr<Link> link = peer.LinkFrom(*sides[i / 2]).value();
      for (const int32_t page : {2 * i, 2 * i + 1}) {
        threads.emplace_back(
            [link, page, notice = peer.Announce({&page, 1}, kWhole)] {
              for (int round = 0; round < 5; ++round) {
                EXPECT_EQ(link->Pull(notice, {&page, 1}).status(),
                          absl::OkStatus());
              }
            });
      }
    }
  }
  EXPECT_TRUE(Holds(1, kTheirs, 1));
  EXPECT_TRUE(Holds(3, 3, 3));
  EXPECT_EQ(side_->service().checksum_mismatches(), 0);
}

TEST_P(Conformance, AWrongChecksumIsRetriedOnceAndBreaksTheLink) {
  Start();
  v1::PrefillNotice notice = peer_->Announce(std::vector{1, 2}, kWhole);
  notice.set_pages(0, kPages);
  EXPECT_TRUE(
      absl::IsInvalidArgument(link_->Pull(notice, std::vector{0, 1}).status()));
  notice.set_pages(0, 1);
  notice.set_checksums(1, notice.checksums(1) ^ 1);
  EXPECT_EQ(link_->Pull(notice, std::vector{0, 1}).status(),
            DataLoss("prefill's page 2 failed its checksum twice"));
  EXPECT_EQ(side_->service().checksum_mismatches(), 2);
  EXPECT_FALSE(link_->health().ok());

  link_ = peer_->LinkFrom(*side_).value();
  EXPECT_TRUE(Pull({1, 2}, {0, 1}).ok());
}

TEST_P(Conformance, AFrozenPeerCannotWriteLate) {
  // Starting a communicator takes longer than a read.
  Start(absl::Seconds(setup_.transport == "nccl" ? 5 : 2));
  peer_->Freeze();
  const absl::Status status = Pull({0, 1}, {0, 1});
  peer_->Thaw();
  // A mapped pool can be read without its owner.
  const bool mapped = GetParam().kind == "cuda_ipc";
  EXPECT_EQ(status.code(), mapped ? absl::StatusCode::kOk
                                  : absl::StatusCode::kDeadlineExceeded);
  EXPECT_EQ(link_->health().ok(), mapped);

  link_.reset();
  link_ = peer_->LinkFrom(*side_).value();
  EXPECT_TRUE(Pull({5}, {5}).ok());
  EXPECT_TRUE(Holds(0, mapped ? kTheirs : kOurs, 0));
}

// Over shared memory, UCX cannot close an endpoint whose peer's queue is full.
TEST_P(Conformance, AReadEndsWhenItsPeerDiesWithManyRequestsQueued) {
  if (GetParam().kind == "cuda_ipc") GTEST_SKIP() << "its reads need no peer";
  Start(absl::Seconds(15));
  const std::vector<int32_t> pages(1000, 0);
  v1::PrefillNotice notice = peer_->Announce({}, {0, 16});
  notice.mutable_pages()->Resize(pages.size(), 0);
  notice.mutable_checksums()->Resize(pages.size(), 0);
  peer_->Freeze();
  auto pull = std::async(std::launch::async,
                         [&] { return link_->Pull(notice, pages).status(); });
  EXPECT_EQ(pull.wait_for(std::chrono::milliseconds(200)),
            std::future_status::timeout);
  peer_->Kill();
  EXPECT_EQ(pull.get().code(), absl::StatusCode::kUnavailable);
}

TEST_P(Conformance, ADeadPeerIsNoticedAndItsSuccessorIsNew) {
  Start();
  peer_->Kill();
  const absl::Time deadline = absl::Now() + absl::Seconds(20);
  while (link_->health().ok() && absl::Now() < deadline)
    absl::SleepFor(absl::Milliseconds(5));
  EXPECT_TRUE(absl::IsUnavailable(Pull({0}, {0})));
  link_.reset();

  peer_.emplace(setup_, 3);
  EXPECT_TRUE(absl::IsUnavailable(
      side_->service().Connect(peer_->address(), kTheirs).status()));
  link_ = peer_->LinkFrom(*side_).value();
  EXPECT_TRUE(Pull({7}, {0}).ok());
  EXPECT_TRUE(Holds(0, 3, 7));
}

TEST_P(Conformance, ASlowerLinkThanRequiredIsRefused) {
  const Peer peer(setup_, kTheirs);
  Side side(setup_, kOurs, {.required_link = "rdma"});
  const absl::Status status = peer.LinkFrom(side).status();
  if (GetParam().kind == "cuda_ipc") {
    EXPECT_EQ(status, absl::OkStatus());
    return;
  }
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_TRUE(MessageOf(status).starts_with(
      "--require-link is rdma, and this pair has only " + GetParam().kind));
}

INSTANTIATE_TEST_SUITE_P(
    Transports, Conformance,
    ::testing::Values(
        Case{"cpu_shared_memory", {"cpu", "ucx", "sm,tcp"}, "shared_memory"},
        Case{"cpu_tcp", {"cpu", "ucx", "tcp"}, "tcp"},
        Case{"cpu_staged", {"cpu", "staged", "tcp"}, "tcp", true},
        Case{"cuda_ipc", {"cuda", "ucx", "sm,tcp,cuda"}, "cuda_ipc"},
        Case{"cuda_tcp", {"cuda", "ucx", "tcp,cuda_copy"}, "tcp", true},
        Case{"cuda_unknown_to_ucx",
             {"cuda", "ucx", "sm,tcp"},
             "shared_memory",
             true},
        Case{"cuda_nccl", {"cuda", "nccl"}, "nccl"}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace baton::kvtransfer::testing
