// Hands a model's layers their regions of the pool.
#ifndef BATON_ENGINE_CACHE_CACHE_BINDER_H_
#define BATON_ENGINE_CACHE_CACHE_BINDER_H_

#include <cstdint>
#include <vector>

#include "engine/cache/layout.h"

namespace baton {

// Where a layer really reads a region.
struct BoundRegion {
  const CacheRegion* region = nullptr;
  void* data = nullptr;  // In page 0.
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // The slots of a page that this rank holds.
  int32_t table = 0;      // Its ops run with kernels::WithTable(batch, table).
};

// The manifest is made from what was handed out, so the model and the transfer
// cannot disagree about which layer has what. Not thread-safe.
class CacheBinder {
 public:
  // `layout` outlives the binder and its results.
  CacheBinder(const CacheLayout& layout, void* pool)
      : layout_(layout), pool_(pool) {}

  // The layout has this region, and nothing else has taken it.
  BoundRegion Bind(RegionKind kind, int32_t layer);
  // For a layer or a drafter that only reads the region of `layer`.
  BoundRegion Share(RegionKind kind, int32_t layer) const;

  // In the layout's order. Every region has been taken.
  std::vector<BoundRegion> Finish() &&;

 private:
  const CacheLayout& layout_;
  void* const pool_;
  std::vector<BoundRegion> bound_{layout_.regions.size()};
};

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_CACHE_BINDER_H_
