#include "engine/cache/layout.h"

#include <algorithm>

#include "common/status.h"

namespace baton {

std::string_view NameOf(RegionKind kind) {
  constexpr std::string_view kNames[] = {"kv"};
  return kNames[static_cast<int>(kind)];
}

std::string_view NameOf(RegionOwner owner) {
  constexpr std::string_view kNames[] = {"target", "draft"};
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

CacheLayout MakeCacheLayout(const ModelConfig& target, kernels::DType dtype,
                            int32_t page_size, const DraftLayer& draft) {
  CacheLayout layout{.page_size = page_size};
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  const auto add = [&](const ModelConfig& config, RegionOwner owner,
                       int32_t layer) {
    const CacheRegion region{
        .kind = RegionKind::kKv,
        .owner = owner,
        .layer = layer,
        .dtype = dtype,
        .heads = config.kv_heads,
        .head_dim = config.head_dim,
        .bytes_per_token = 2 * element * config.kv_heads * config.head_dim,
        .offset = layout.page_bytes};
    layout.regions.push_back(region);
    layout.page_bytes += region.bytes_per_token * page_size;
  };
  for (int32_t layer = 0; layer < target.layers; ++layer) {
    add(target, RegionOwner::kTarget, layer);
  }
  if (draft.config != nullptr)
    add(*draft.config, RegionOwner::kDraft, target.layers);
  return layout;
}

}  // namespace baton
