// How a region's bytes are ordered within a page, for those that must cut it
// by head or by slot.
#ifndef BATON_ENGINE_CACHE_PLANES_H_
#define BATON_ENGINE_CACHE_PLANES_H_

#include <cstdint>
#include <vector>

#include "engine/cache/layout.h"
#include "kernels/kv_cache.h"

namespace baton {

// A region is a series of planes, each [heads][slots]. These are the bytes of
// one head and slot in each.
inline std::vector<int32_t> PlanesOf(const CacheRegion& region) {
  if (region.kind == RegionKind::kLatent) {
    return {static_cast<int32_t>(region.bytes_per_token)};
  }
  const kernels::VectorBytes vector =
      BytesOfVector(region.head_dim, region.dtype, region.quantization);
  const size_t keys_and_values = region.kind == RegionKind::kKv ? 2 : 1;
  std::vector<int32_t> planes;
  for (const int32_t bytes :
       {vector.elements, vector.group_scales, vector.scale}) {
    if (bytes > 0) planes.insert(planes.end(), keys_and_values, bytes);
  }
  return planes;
}

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_PLANES_H_
