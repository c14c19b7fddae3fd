#include "engine/cache/layout.h"

#include <algorithm>

#include "common/status.h"

namespace baton {

std::string_view NameOf(RegionKind kind) {
  constexpr std::string_view kNames[] = {"kv"};
  return kNames[static_cast<int>(kind)];
}

std::string_view NameOf(RegionOwner owner) {
  constexpr std::string_view kNames[] = {"target"};
  return kNames[static_cast<int>(owner)];
}

std::string CacheRegion::Name() const {
  return fmt::format("{}.{}.{}", NameOf(owner), NameOf(kind), layer);
}

std::string CacheRegion::Format() const {
  return fmt::format("{}[2,{},{}]", NameOf(dtype), heads, head_dim);
}

int64_t CacheLayout::BytesBefore(int32_t layers) const {
  const auto next = std::ranges::find_if(regions, [&](const CacheRegion& r) {
    return r.owner != RegionOwner::kTarget || r.layer >= layers;
  });
  return next == regions.end() ? page_bytes : next->offset;
}

kernels::KvCache CacheLayout::KvOf(RegionOwner owner, int32_t layer,
                                   void* pool) const {
  const auto region = std::ranges::find_if(regions, [&](const CacheRegion& r) {
    return r.kind == RegionKind::kKv && r.owner == owner && r.layer == layer;
  });
  BATON_CHECK(region != regions.end());
  return {.data = static_cast<std::byte*>(pool) + region->offset,
          .dtype = region->dtype,
          .page_stride_bytes = page_bytes,
          .page_size = page_size,
          .kv_heads = region->heads,
          .head_dim = region->head_dim};
}

CacheLayout MakeCacheLayout(const ModelConfig& config, kernels::DType dtype,
                            int32_t page_size) {
  CacheLayout layout{.page_size = page_size};
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  for (int32_t layer = 0; layer < config.layers; ++layer) {
    const CacheRegion region{
        .kind = RegionKind::kKv,
        .owner = RegionOwner::kTarget,
        .layer = layer,
        .dtype = dtype,
        .heads = config.kv_heads,
        .head_dim = config.head_dim,
        .bytes_per_token = 2 * element * config.kv_heads * config.head_dim,
        .offset = layout.page_bytes};
    layout.regions.push_back(region);
    layout.page_bytes += region.bytes_per_token * page_size;
  }
  return layout;
}

}  // namespace baton
