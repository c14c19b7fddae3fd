// The parts of a transfer that do no I/O.
#include <gtest/gtest.h>

#include <future>

#include "common/status.h"
#include "kvtransfer/arrivals.h"
#include "kvtransfer/manifest.h"
#include "kvtransfer/spare_page.h"
#include "kvtransfer/staging.h"
#include "kvtransfer/transfer_plan.h"

namespace baton::kvtransfer {
namespace {

using Ids = std::vector<int32_t>;
using Runs = std::vector<ByteRun>;

TEST(PlanRuns, MergesWhatIsContiguousOnBothSides) {
  EXPECT_EQ(PlanRuns({Ids{4, 5, 6, 7, 9}, Ids{0, 1, 2, 8, 9}, Runs{{0, 0, 10}}},
                     10, 10),
            (std::vector<ByteRun>{{40, 0, 30}, {70, 80, 10}, {90, 90, 10}}));
  EXPECT_EQ(PlanRuns({Ids{6, 5, 4}, Ids{2, 1, 0}, Runs{{0, 0, 10}}}, 10, 10),
            (std::vector<ByteRun>{{40, 0, 30}}));
  EXPECT_EQ(PlanRuns({Ids{4, 5}, Ids{0, 1}, Runs{{2, 2, 8}}}, 10, 10),
            (std::vector<ByteRun>{{42, 2, 8}, {52, 12, 8}}));
  // Into pages of half the size: the end of one page runs on into the next.
  EXPECT_EQ(PlanRuns({Ids{4, 5}, Ids{0, 1}, Runs{{0, 0, 2}, {7, 2, 3}}}, 10, 5),
            (Runs{{40, 0, 2}, {47, 2, 5}, {57, 7, 3}}));
}

TEST(PlanPieces, FillsEachBuffer) {
  const Ids pages = {1, 3, 5, 7, 9};
  const Runs runs = {{0, 0, 10}, {20, 10, 6}};
  const std::vector<Move> pieces = PlanPieces({pages, pages, runs}, 47);
  ASSERT_EQ(pieces.size(), 3);
  EXPECT_EQ(pieces[1].sources[0], 5);
  EXPECT_EQ(pieces[1].bytes(), 32);
  EXPECT_EQ(pieces[2].bytes(), 16);
}

class Manifests : public testing::Test {
 protected:
  absl::StatusOr<v1::Manifest> Make(const std::vector<Region>& more) {
    CacheContents contents{
        .regions = {{"target.kv.0", "bfloat16[2,8,128]", memory_, 128, 64}}};
    contents.regions.insert(contents.regions.end(), more.begin(), more.end());
    return MakeManifest(contents, pool_);
  }

  alignas(16) char memory_[1024];
  const Pool pool_{memory_, 3, 128};
  const Region draft_{"draft.kv.0", "bfloat16[2,8,128]", memory_ + 64, 128, 64};
};

TEST_F(Manifests, ARegionOutsideThePoolIsRefusedByName) {
  EXPECT_TRUE(Make({draft_}).ok());
  for (const Region& region :
       {Region{"target.index_k.0", "", memory_ + 512, 128, 64},
        Region{"target.index_k.0", "", memory_ + 96, 128, 64},
        Region{"target.index_k.0", "", memory_ + 64, 64, 64}}) {
    EXPECT_EQ(Make({region}).status(),
              FailedPrecondition("region target.index_k.0 lies outside the "
                                 "pool that is transferred"));
  }
}

TEST_F(Manifests, ARegionThatPrefillLacksOrHasNotRegisteredIsNamed) {
  const v1::Manifest with_draft = Make({draft_}).value();
  EXPECT_EQ(
      MessageOf(CompareManifests(Make({}).value(), with_draft)),
      "the workers differ in region draft.kv.0: prefill has absent, decode "
      "has bfloat16[2,8,128] in 64 bytes at 64; prefill's pool lacks "
      "draft.kv.0");
  v1::PoolAccess access;
  access.set_pages(3);
  access.set_bytes(512);
  EXPECT_TRUE(CheckRegionsAreOffered(with_draft, access).ok());
  access.set_bytes(511);
  EXPECT_TRUE(MessageOf(CheckRegionsAreOffered(with_draft, access))
                  .starts_with("region draft.kv.0 lies outside"));
}

TEST_F(Manifests, LayoutsOfEqualSizeAreToldApart) {
  Region other = draft_;
  other.format = "bfloat16[2,16,64]";
  EXPECT_TRUE(absl::IsFailedPrecondition(
      CompareManifests(Make({draft_}).value(), Make({other}).value())));
}

TEST_F(Manifests, PrefillGathersNothingFromOutsideItsPool) {
  const auto device = kernels::OpenCpuDevice(1);
  char buffer[256];
  const auto gather = [&](const Ids& pages, Slice slice, uint64_t number = 0) {
    const Runs runs = {{slice.offset, 0, slice.bytes}};
    return Gather(AskFor({pages, pages, runs}, number).run(), 0, pool_, *device,
                  buffer)
        .ok();
  };
  EXPECT_TRUE(gather({3, 0}, {16, 112}));
  EXPECT_FALSE(gather({3, 0}, {16, 112}, 1));
  EXPECT_FALSE(gather({4}, {0, 16}));
  EXPECT_FALSE(gather({-1}, {0, 16}));
  EXPECT_FALSE(gather({0}, {16, 128}));
  EXPECT_FALSE(gather({0}, {-16, 32}));
  EXPECT_FALSE(gather({0}, {8, 16}));
  EXPECT_FALSE(gather({0}, {0, 0}));
  EXPECT_FALSE(gather(Ids(200'000), {0, 128}));
}

TEST(SparePage, TrialsAtOnceGetPartsOfTheirOwn) {
  const Pool pool{.page_bytes = 272};
  SparePage spare;
  std::vector<Slice> parts;
  const auto note = [&](Slice part) {
    parts.push_back(part);
    return absl::OkStatus();
  };
  const auto note_two = [&](Slice part) {
    parts.push_back(part);
    return std::async(std::launch::async,
                      [&] { return spare.WithPart(pool, note); })
        .get();
  };
  EXPECT_TRUE(spare.WithPart(pool, note_two).ok());
  EXPECT_TRUE(spare.WithPart(pool, note).ok());
  EXPECT_EQ(parts, (std::vector<Slice>{{0, 32}, {32, 32}, {0, 32}}));
}

v1::PrefillNotice Notice(int pages, Slice slice, bool last = false) {
  v1::PrefillNotice notice;
  notice.mutable_pages()->Resize(pages, 0);
  notice.set_offset(slice.offset);
  notice.set_bytes(slice.bytes);
  if (last) notice.mutable_first_token();
  return notice;
}

TEST(Arrivals, APageCountsOnlyOnceEveryLayerHasCome) {
  Arrivals arrivals({7, 3, 5}, 64);
  const auto take = [&](const v1::PrefillNotice& notice) {
    const std::span<const int32_t> pages = arrivals.Place(notice).value();
    arrivals.Confirm(notice);
    return Ids(pages.begin(), pages.end());
  };
  EXPECT_EQ(take(Notice(1, {0, 64})), Ids{7});
  EXPECT_EQ(take(Notice(2, {0, 48})), (Ids{3, 5}));
  EXPECT_EQ(take(Notice(0, {})), Ids{});
  EXPECT_EQ(arrivals.whole_pages(), 1);

  for (const v1::PrefillNotice& wrong :
       {Notice(2, {0, 64}), Notice(1, {48, 16}), Notice(3, {48, 16}),
        Notice(2, {48, 32}), Notice(2, {48, 8}, true), Notice(0, {}, true)}) {
    EXPECT_FALSE(arrivals.Place(wrong).ok()) << wrong.ShortDebugString();
  }
  EXPECT_EQ(take(Notice(2, {48, 16}, true)), (Ids{3, 5}));
  EXPECT_EQ(arrivals.whole_pages(), 3);
}

}  // namespace
}  // namespace baton::kvtransfer
