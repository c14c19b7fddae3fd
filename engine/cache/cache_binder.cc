#include "engine/cache/cache_binder.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "common/status.h"

namespace baton {

BoundRegion CacheBinder::Bind(RegionKind kind, int32_t layer) {
  const BoundRegion found = Share(kind, layer);
  BoundRegion& bound = bound_[found.region - layout_.regions.data()];
  BATON_CHECK(bound.region == nullptr);
  bound = found;
  return bound;
}

BoundRegion CacheBinder::Share(RegionKind kind, int32_t layer) const {
  const auto region = std::ranges::find_if(
      layout_.regions,
      [&](const CacheRegion& r) { return r.kind == kind && r.layer == layer; });
  BATON_CHECK(region != layout_.regions.end());
  return {.region = &*region,
          .data = static_cast<std::byte*>(pool_) + region->offset,
          .page_stride_bytes = layout_.page_bytes,
          .page_size = layout_.page_size / region->context_ranks,
          .table = region->table};
}

std::vector<BoundRegion> CacheBinder::Finish() && {
  for (const BoundRegion& bound : bound_) BATON_CHECK(bound.region != nullptr);
  return std::move(bound_);
}

}  // namespace baton
