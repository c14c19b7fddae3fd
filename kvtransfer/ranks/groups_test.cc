// Hand-offs between groups, over gRPC and UCX. Ranks are threads here, each as
// a host of its own.
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>

#include "absl/time/clock.h"
#include "common/grpc.h"
#include "common/listener.h"
#include "common/status.h"
#include "group/group.h"
#include "kernels/portable.h"
#include "kvtransfer/rpc_service.h"
#include "kvtransfer/service.h"
#include "kvtransfer/testing/split_caches.h"
#include "kvtransfer/ucx/transport.h"

namespace baton::kvtransfer::testing {
namespace {

using Ids = std::vector<int32_t>;
using Bytes = std::vector<uint8_t>;

constexpr int32_t kPages = 6;
constexpr uint64_t kIncarnation = 7;

struct Shape {
  SplitCache cache() const {
    return CacheOf(data_parallel ? 1 : ranks, /*heads=*/2, context_ranks,
                   /*window=*/true);
  }

  int32_t ranks = 1;
  int32_t context_ranks = 1;
  bool data_parallel = false;
};

// What `rank` holds of prefill's `page`.
Bytes Contents(const SplitCache& cache, int32_t rank, int32_t page,
               int32_t table) {
  Bytes bytes;
  for (const int64_t part : PageOf(cache, rank, table)) {
    bytes.push_back(kernels::Mix64(part * kPages + page));
  }
  return bytes;
}

// A worker without a model. Its pools begin as zeros.
class Worker {
 public:
  // Its last rank's weights are `last_weights`.
  explicit Worker(const Shape& shape, bool staged = false,
                  const std::string& last_weights = "same")
      : cache_(shape.cache()), ranks_(shape.ranks) {
    std::vector<std::future<absl::Status>> starting;
    starting.reserve(shape.ranks);
    for (int32_t rank = 0; rank < shape.ranks; ++rank) {
      starting.push_back(
          std::async(std::launch::async, &Worker::Start, this, shape, rank,
                     staged, rank + 1 == shape.ranks ? last_weights : "same"));
    }
    for (auto& started : starting) status_.Update(started.get());
  }
  ~Worker() { rpc_.EndSessions(); }

  const absl::Status& status() const { return status_; }
  const SplitCache& cache() const { return cache_; }
  TransferService& service() { return *ranks_[0].service; }
  std::string address() const {
    return JoinHostPort("127.0.0.1", server_.port);
  }
  void Kill(int32_t rank) { ranks_[rank].group->Fail(Internal("killed")); }

  std::span<uint8_t> Page(int32_t rank, int32_t page) {
    return {static_cast<uint8_t*>(ranks_[rank].memory.get()) +
                page * cache_.page_bytes,
            static_cast<size_t>(cache_.page_bytes)};
  }

 private:
  struct Member {
    std::unique_ptr<group::Group> group;
    std::unique_ptr<kernels::Device> device = kernels::OpenCpuDevice(1);
    kernels::Buffer memory;
    std::unique_ptr<TransferService> service;
  };

  absl::Status Start(const Shape& shape, int32_t rank, bool staged,
                     const std::string& weights) {
    Member& own = ranks_[rank];
    if (shape.ranks > 1) {
      BATON_ASSIGN_OR_RETURN(
          own.group, group::Group::Join({.size = shape.ranks,
                                         .hosts = shape.ranks,
                                         .host_index = rank,
                                         .leader_host = "127.0.0.1",
                                         .port = port_->port(),
                                         .silence = std::chrono::minutes(1)}));
    }
    Pool pool{.pages = kPages, .page_bytes = cache_.page_bytes};
    own.memory = own.device->Allocate(pool.bytes());
    pool.base = own.memory.get();
    std::fill_n(static_cast<char*>(pool.base), pool.bytes(), 0);
    CacheContents contents{.fields = {{"weights", weights}},
                           .page_size = kPageSize,
                           .ranks = shape.ranks,
                           .data_parallel = shape.data_parallel};
    for (const SplitRegion& region : cache_.regions) {
      contents.regions.push_back(
          {region.name + std::to_string(contents.regions.size()), "bytes",
           static_cast<char*>(pool.base) + region.offset, pool.page_bytes,
           BytesOf(region, cache_.ranks), region.table, region.heads,
           region.planes, region.context_ranks});
    }
    BATON_ASSIGN_OR_RETURN(
        std::unique_ptr<Transport> transport,
        OpenUcxTransport(pool, *own.device, {.always_stage = staged}));
    BATON_ASSIGN_OR_RETURN(
        own.service,
        TransferService::Create(
            contents, pool, *own.device, std::move(transport),
            {.incarnation = kIncarnation, .group = own.group.get()}));
    return absl::OkStatus();
  }

  const SplitCache cache_;
  // Bound and not listening, which keeps the port from other tests.
  const std::unique_ptr<Listener> port_ =
      Listener::Bind("127.0.0.1", 0, Listener::AnyIpv4::kIpv4).value();
  std::vector<Member> ranks_;
  absl::Status status_;
  RpcService rpc_{[this] { return &service(); }};
  const GrpcServer server_ = StartGrpcServer("127.0.0.1", 0, {&rpc_}).value();
};

struct Case {
  std::string name;
  Shape prefill;
  Shape decode;
  std::string ucx_tls = "sm,tcp";
  bool staged = false;
};

void PrintTo(const Case& value, std::ostream* out) { *out << value.name; }

// Prefill has finished three pages, of which the second is a window's. A
// data-parallel worker has the request on its last rank.
class Pair {
 public:
  explicit Pair(const Case& setup)
      : from_owner(OwnerOf(setup.prefill)), to_owner(OwnerOf(setup.decode)) {
    setenv("UCX_TLS", setup.ucx_tls.c_str(), 1);
    prefill.emplace(setup.prefill, setup.staged);
    decode.emplace(setup.decode, setup.staged);
    for (int32_t rank = 0; rank < prefill->cache().ranks; ++rank) {
      for (size_t i = 0; i < from.size(); ++i) {
        std::ranges::copy(Contents(prefill->cache(), rank, from[i], tables[i]),
                          prefill->Page(from_owner + rank, from[i]).begin());
      }
    }
    link = decode->service().Connect(prefill->address(), kIncarnation).value();
  }

  v1::PrefillNotice Announce(Slice slice) {
    v1::PrefillControl::Start start;
    if (const v1::Split* split = link->split_for_peer())
      *start.mutable_split() = *split;
    const TransferService& service = prefill->service();
    return service
        .Announce(service.RouteFor(start).value(),
                  {from, slice, from_owner, tables})
        .value();
  }
  v1::PrefillNotice AnnounceAll() {
    return Announce({0, link->peer_page_bytes()});
  }
  absl::StatusOr<int64_t> Pull(const v1::PrefillNotice& notice) {
    return link->Pull(notice, to, to_owner);
  }

  const Ids from = {4, 1, 2};
  const Ids tables = {0, 1, 0};
  const Ids to = {0, 5, 3};
  const int32_t from_owner;
  const int32_t to_owner;
  std::optional<Worker> prefill;
  std::optional<Worker> decode;
  std::unique_ptr<Link> link;

 private:
  static int32_t OwnerOf(const Shape& shape) {
    return shape.data_parallel ? shape.ranks - 1 : 0;
  }
};

class Groups : public ::testing::TestWithParam<Case> {};

TEST_P(Groups, EachRankGetsWhatItHoldsAndNothingElse) {
  Pair pair(GetParam());
  EXPECT_EQ(pair.link->path().staged(), GetParam().staged);
  constexpr int64_t kCut = 208;  // Within a head.
  const int64_t bytes =
      pair.Pull(pair.Announce({0, kCut})).value() +
      pair.Pull(pair.Announce({kCut, pair.link->peer_page_bytes() - kCut}))
          .value();

  const SplitCache& cache = pair.decode->cache();
  int64_t held = 0;
  for (int32_t rank = 0; rank < GetParam().decode.ranks; ++rank) {
    std::vector<Bytes> expected(kPages);
    for (size_t i = 0; i < pair.to.size() && rank >= pair.to_owner; ++i) {
      expected[pair.to[i]] =
          Contents(cache, rank - pair.to_owner, pair.from[i], pair.tables[i]);
      held += cache == pair.prefill->cache() ? cache.page_bytes
                                             : std::ssize(expected[pair.to[i]]);
    }
    for (int32_t page = 0; page < kPages; ++page) {
      expected[page].resize(cache.page_bytes);
      EXPECT_TRUE(
          std::ranges::equal(pair.decode->Page(rank, page), expected[page]))
          << "rank " << rank << ", page " << page;
    }
  }
  EXPECT_EQ(bytes, held);
  EXPECT_EQ(pair.decode->service().checksum_mismatches(), 0);
}

constexpr Shape kDataParallel{.ranks = 2, .data_parallel = true};

INSTANTIATE_TEST_SUITE_P(
    Shapes, Groups,
    ::testing::Values(Case{"1_to_4", {1}, {4}}, Case{"4_to_1", {4}, {1}},
                      Case{"2_to_2", {2}, {2}},
                      Case{"2_to_4_tcp", {2}, {4}, "tcp"},
                      Case{"4_to_2_staged", {4}, {2}, "tcp", true},
                      Case{"2_to_dealt", {2}, {4, 2}},
                      Case{"1_to_dealt_staged", {1}, {4, 2}, "tcp", true},
                      Case{"dp_to_dp", kDataParallel, kDataParallel},
                      Case{"dp_to_2", kDataParallel, {2}},
                      Case{"2_to_dp", {2}, kDataParallel}),
    ::testing::PrintToStringParamName());

TEST(UnlikeGroups, ANoticeThatDoesNotFitIsRefusedAndDamageBreaksTheLink) {
  Pair pair({"", {2}, {4}});
  EXPECT_GT(pair.link->Measure().value(), 0);
  const v1::PrefillNotice sound = pair.AnnounceAll();
  std::vector<v1::PrefillNotice> wrong(5, sound);
  wrong[0].set_rank(1);
  wrong[1].clear_tables();
  wrong[2].set_tables(0, 2);
  wrong[3].mutable_checksums()->RemoveLast();
  wrong[4].set_offset(16);
  for (const v1::PrefillNotice& notice : wrong) {
    EXPECT_TRUE(absl::IsInvalidArgument(pair.Pull(notice).status()));
  }
  EXPECT_TRUE(
      absl::IsInvalidArgument(pair.prefill->service().RouteFor({}).status()));

  // Only decode's ranks 2 and 3 pull it.
  pair.prefill->Page(1, 2)[0] ^= 1;
  EXPECT_TRUE(absl::IsCancelled(
      pair.link->Pull(sound, pair.to, 0, [] { return true; }).status()));
  EXPECT_EQ(pair.link->health(), absl::OkStatus());
  EXPECT_EQ(pair.Pull(sound).status(),
            DataLoss("page 2 of prefill's rank 1 failed its checksum twice"));
  EXPECT_EQ(pair.decode->service().checksum_mismatches(), 2);
  EXPECT_FALSE(pair.link->health().ok());
}

TEST(UnlikeGroups, TheTrialReachesEveryRank) {
  Pair pair({"", {4}, {2}});
  std::ranges::fill(pair.prefill->Page(3, kPages), 0);
  EXPECT_EQ(pair.decode->service()
                .Connect(pair.prefill->address(), kIncarnation)
                .status(),
            DataLoss("the trial transfer failed: page {} of prefill's rank 3 "
                     "failed its checksum twice",
                     kPages));
}

TEST(UnlikeGroups, AReadFailsOnceEitherGroupHasEnded) {
  for (const bool of_prefill : {true, false}) {
    Pair pair({"", {2}, {2}, "tcp", true});
    const v1::PrefillNotice notice = pair.AnnounceAll();
    (of_prefill ? pair.prefill : pair.decode)->Kill(1);
    EXPECT_FALSE(pair.Pull(notice).ok());
    EXPECT_FALSE(pair.link->health().ok());
  }
}

TEST(UnlikeGroups, ARankWithOtherWeightsIsNamed) {
  EXPECT_EQ(Worker({4}, /*staged=*/false, "other").status(),
            FailedPrecondition("the ranks differ in weights: rank 0 has same, "
                               "rank 3 has other"));
}

// It would read only rank 0, or checksum only whole pages.
TEST(UnlikeGroups, AReleaseWithoutSplitsPairsOnlyWithOneRank) {
  Worker one({1});
  Worker group({2});
  v1::Manifest released = one.service().manifest();
  released.clear_split();
  EXPECT_TRUE(CompareManifests(released, one.service().manifest()).ok());
  EXPECT_TRUE(CompareManifests(one.service().manifest(), released).ok());
  EXPECT_EQ(MessageOf(CompareManifests(released, group.service().manifest())),
            "the workers differ in ranks: the prefill worker's release cannot "
            "pair with a group");
  EXPECT_EQ(MessageOf(CompareManifests(group.service().manifest(), released)),
            "the workers differ in ranks: the decode worker's release cannot "
            "pair with a group");
}

}  // namespace
}  // namespace baton::kvtransfer::testing
