// Small caches that ranks share, and what each rank's page of one must hold.
#ifndef BATON_KVTRANSFER_TESTING_SPLIT_CACHES_H_
#define BATON_KVTRANSFER_TESTING_SPLIT_CACHES_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kvtransfer/ranks/rank_plan.h"

namespace baton::kvtransfer::testing {

inline constexpr int32_t kPageSize = 64;

inline int64_t BytesOf(const SplitRegion& region, int32_t ranks) {
  return int64_t{std::reduce(region.planes.begin(), region.planes.end())} *
         std::max(region.heads / ranks, 1) * kPageSize / region.context_ranks;
}

// Each of four layers has keys, values and their scales, and a replicated index
// key. With `window`, a second block table has a region of two heads.
inline SplitCache CacheOf(int32_t ranks, int32_t heads,
                          int32_t context_ranks = 1, bool window = false) {
  SplitCache cache{.ranks = ranks, .page_size = kPageSize};
  for (int32_t layer = 0; layer < 4; ++layer) {
    for (SplitRegion region :
         {SplitRegion{"kv", 0, 0, heads, {3, 3, 1, 1}, context_ranks},
          SplitRegion{"index", 0, 0, 1, {2, 1}}}) {
      region.offset = cache.page_bytes;
      cache.page_bytes += BytesOf(region, ranks);
      cache.regions.push_back(region);
    }
  }
  if (window) cache.regions.push_back({"window", 1, 0, 2, {4, 4}});
  return cache;
}

// A rank's page of `table`, as far as it is filled. Each byte is a number that
// says what it is part of.
inline std::vector<int64_t> PageOf(const SplitCache& cache, int32_t rank,
                                   int32_t table = 0) {
  std::vector<int64_t> page;
  int64_t planes = 0;
  for (const SplitRegion& region : cache.regions) {
    if (region.table != table) continue;
    const int32_t first_head = rank * region.heads / cache.ranks;
    const int32_t heads = std::max(region.heads / cache.ranks, 1);
    const int32_t slots = kPageSize / region.context_ranks;
    const int32_t first_slot = rank % region.context_ranks * slots;
    for (const int32_t plane : region.planes) {
      ++planes;
      for (int32_t head = first_head; head < first_head + heads; ++head) {
        for (int32_t byte = 0; byte < slots * plane; ++byte) {
          page.push_back(planes << 32 | head << 16 |
                         (first_slot * plane + byte));
        }
      }
    }
  }
  return page;
}

}  // namespace baton::kvtransfer::testing

#endif  // BATON_KVTRANSFER_TESTING_SPLIT_CACHES_H_
