#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/cache/bound.h"
#include "engine/cache/cache_binder.h"
#include "engine/cache/layout.h"
#include "engine/cache/page_pool.h"
#include "engine/cache/reserve.h"

namespace baton {
namespace {

std::vector<PrefixKey> KeysOf(int32_t first_token, int32_t length,
                              std::string_view salt = "") {
  std::vector<int32_t> tokens(length);
  std::iota(tokens.begin(), tokens.end(), first_token);
  std::vector<PrefixKey> keys;
  ExtendPrefixKeys(salt, tokens, {}, 16, keys);
  return keys;
}

void Cache(PagePool& pool, const std::vector<PrefixKey>& keys) {
  PageList list;
  ASSERT_TRUE(list.Reserve(pool, {}, static_cast<int32_t>(keys.size()), 0));
  list.Publish(keys);
}

TEST(Bound, CountsTheNextTokenAndTwoSetsOfDrafts) {
  EXPECT_EQ(SlotBound(128), 129);
  EXPECT_EQ(SlotBound(128, 4), 137);
}

TEST(Layout, RegionsTileThePage) {
  const CacheLayout layout =
      MakeCacheLayout({.layers = 36, .kv_heads = 8, .head_dim = 128},
                      kernels::DType::kBFloat16, 32);
  ASSERT_EQ(layout.regions.size(), 36);
  int64_t end = 0;
  for (const CacheRegion& region : layout.regions) {
    EXPECT_EQ(region.bytes_per_token, 4096);
    EXPECT_EQ(region.offset, end);
    end += region.bytes_per_token * 32;
  }
  EXPECT_EQ(layout.page_bytes, end);
  EXPECT_EQ(layout.regions[3].Name(), "target.kv.3");
  std::vector<char> page(end);
  EXPECT_EQ(CacheBinder(layout, page.data()).Bind(RegionKind::kKv, 3).data,
            &page[size_t{3} * 4096 * 32]);
}

// Every `period`th layer is full, and the last `shared` own no KV.
ModelConfig SlidingConfig(int32_t layers, int32_t period, int32_t shared,
                          int32_t sliding_heads, int32_t full_heads,
                          int32_t window) {
  ModelConfig config{.layers = layers, .window = window};
  for (int32_t layer = 0; layer < layers; ++layer) {
    const bool slides = (layer + 1) % period != 0;
    config.layer_kinds.push_back(
        {.slides = slides,
         .kv_heads = slides ? sliding_heads : full_heads,
         .head_dim = slides ? 256 : 512,
         .kv_source = layer < layers - shared ? -1 : 0});
  }
  return config;
}

TEST(Layout, SlidingLayersFillPagesOfTheirOwnWithLittlePadding) {
  // Gemma-4's E2B, E4B, 26B-A4B and 31B.
  for (const ModelConfig& config : {SlidingConfig(35, 5, 20, 1, 1, 512),
                                    SlidingConfig(42, 6, 18, 2, 2, 512),
                                    SlidingConfig(30, 6, 0, 8, 2, 1024),
                                    SlidingConfig(60, 6, 0, 16, 4, 1024)}) {
    SCOPED_TRACE(config.layers);
    const CacheLayout layout =
        MakeCacheLayout(config, kernels::DType::kBFloat16, 16);
    EXPECT_EQ(std::ssize(layout.regions),
              std::ranges::count_if(config.layer_kinds, &LayerKind::owns_kv));
    constexpr int64_t kTokens = 32768;
    int64_t least = 0;
    std::vector<int64_t> filled(layout.tables());
    for (const CacheRegion& region : layout.regions) {
      EXPECT_EQ(region.table > 0, config.layer_kinds[region.layer].slides);
      EXPECT_EQ(region.offset, filled.at(region.table));
      EXPECT_LE(layout.BytesBefore(region.layer), region.offset);
      filled[region.table] += region.bytes_per_token * 16;
      least +=
          region.bytes_per_token * (region.table > 0 ? config.window : kTokens);
    }
    EXPECT_EQ(filled[0], layout.page_bytes);
    EXPECT_EQ(std::ranges::max(filled), layout.page_bytes);
    EXPECT_LT(layout.PagesOfPrompt(kTokens) * layout.page_bytes,
              least + least / 10);
  }
}

TEST(PrefixKey, DependsOnSaltAndOnEveryEarlierToken) {
  EXPECT_EQ(KeysOf(0, 47).size(), 2);
  EXPECT_EQ(KeysOf(0, 32), KeysOf(0, 47));
  EXPECT_NE(KeysOf(0, 32)[1], KeysOf(16, 16)[0]);
  EXPECT_NE(KeysOf(0, 32)[1], KeysOf(0, 32, "salt")[1]);
}

TEST(PagePool, SharesCachedPagesAndCountsThemOnce) {
  PagePool pool(8);
  const auto keys = KeysOf(0, 48);
  Cache(pool, keys);
  EXPECT_EQ(pool.counts().cached, 3);
  {
    PageList a;
    PageList b;
    ASSERT_TRUE(a.Reserve(pool, keys, 4, 0));
    ASSERT_TRUE(b.Reserve(pool, keys, 7, 0));
    EXPECT_EQ(a.ids()[2], b.ids()[2]);
    EXPECT_NE(a.ids()[3], b.ids()[3]);
    EXPECT_EQ(pool.counts().pinned, 8);
  }
  EXPECT_EQ(pool.counts().pinned, 0);
  EXPECT_EQ(pool.counts().cached, 3);
}

TEST(PagePool, EvictsTheLeastRecentlyUsedPrefixFromItsEnd) {
  PagePool pool(6);
  const auto older = KeysOf(0, 48);
  const auto newer = KeysOf(100, 48);
  Cache(pool, newer);
  Cache(pool, older);
  PageList list;
  ASSERT_TRUE(list.Reserve(pool, newer, 3, 0));
  list.Clear();

  ASSERT_TRUE(list.Reserve(pool, {}, 2, 0));
  EXPECT_EQ(pool.CountCached(older), 1);
  EXPECT_EQ(pool.CountCached(newer), 3);
}

TEST(PagePool, AFailedReservationTakesAndEvictsNothing) {
  PagePool pool(4);
  const auto keys = KeysOf(0, 48);
  Cache(pool, keys);
  PageList list;
  EXPECT_FALSE(list.Reserve(pool, keys, 5, 0));
  EXPECT_FALSE(list.Reserve(pool, keys, 4, 1));
  EXPECT_EQ(pool.counts().pinned, 0);
  EXPECT_EQ(pool.CountCached(keys), 3);
  ASSERT_TRUE(list.Reserve(pool, keys, 3, 1));
  EXPECT_FALSE(list.Grow(5));
  EXPECT_EQ(list.size(), 3);
}

TEST(PagePool, ASecondCopyOfAPrefixIsFreed) {
  PagePool pool(4);
  Cache(pool, KeysOf(0, 32));
  Cache(pool, KeysOf(0, 32));
  EXPECT_EQ(pool.counts().cached, 2);
  EXPECT_EQ(pool.counts().free, 2);
}

// One step of one row, from its reserve to the slots that it leaves in use.
std::pair<int64_t, int32_t> RunStep(SlotReserve& slots, int32_t drafts,
                                    int32_t accepted) {
  const int64_t needed = slots.Needed(drafts);
  slots.Grant(1, drafts);
  slots.Settle(1, drafts);
  for (int32_t i = 0; i < accepted; ++i) slots.KeepDraft();
  return {needed, slots.in_use()};
}

TEST(SlotReserve, GrowsByOneAndTwiceTheDraftsAndKeepsWhatIsAccepted) {
  using Slots = std::pair<int64_t, int32_t>;
  EXPECT_EQ(SlotReserve(128).Needed(4), 137);
  EXPECT_EQ(SlotReserve(128).Needed(0), 129);
  SlotReserve once(100);
  EXPECT_EQ(RunStep(once, 3, 1), Slots(107, 102));
  SlotReserve steady(100);
  for (int32_t n = 1; n < 20; ++n)
    EXPECT_EQ(RunStep(steady, 3, 2).second, 100 + 3 * n);
}

TEST(SlotReserve, FollowsTheWidthReallyGranted) {
  // A step that keeps neither its row nor its drafts.
  SlotReserve reverted(100);
  EXPECT_EQ(reverted.Needed(2), 105);
  reverted.Grant(0, 2);
  EXPECT_EQ(reverted.in_use(), 102);
  reverted.Settle(0, 2);
  EXPECT_EQ(reverted.in_use(), 100);

  SlotReserve padded(100);
  EXPECT_EQ(padded.Needed(1), 103);
  EXPECT_EQ(RunStep(padded, 3, 0), std::pair(int64_t{107}, 101));

  SlotReserve ragged(250);
  ragged.Grant(1, 5);
  EXPECT_EQ(ragged.in_use(), 256);
  // The next step is narrower, which must not change what this one gives back.
  EXPECT_EQ(ragged.Needed(1), 262);
  ragged.Grant(1, 1);
  ragged.Settle(1, 5);
  ragged.KeepDraft();
  EXPECT_EQ(ragged.computed(), 252);
  EXPECT_EQ(ragged.in_use(), 254);
}

}  // namespace
}  // namespace baton
