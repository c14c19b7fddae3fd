#include "engine/cache/layout.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/indexer_ops.h"
#include "kernels/latent_ops.h"

namespace baton {
namespace {

using kernels::Quantization;

// These two complete a region that has its owner, layer and types.
CacheRegion AttentionRegion(const ModelConfig& config, CacheRegion region) {
  if (config.latent) {
    region.kind = RegionKind::kLatent;
    region.head_dim = config.latent->kv_rank;
    region.rope_dim = config.rope.dim;
    region.bytes_per_token = LatentBytesPerToken(
        region.head_dim, region.rope_dim, region.dtype, region.quantization);
  } else {
    region.kind = RegionKind::kKv;
    region.heads = config.kv_heads;
    region.head_dim = config.head_dim;
    region.bytes_per_token = KvBytesPerToken(region.heads, region.head_dim,
                                             region.dtype, region.quantization);
  }
  return region;
}

CacheRegion IndexRegion(const ModelConfig& config, CacheRegion region) {
  region.kind = RegionKind::kIndexK;
  region.head_dim = config.index.dim;
  region.bytes_per_token =
      config.latent
          ? kernels::IndexBytesPerToken({.dim = region.head_dim,
                                         .dtype = region.dtype,
                                         .quantization = region.quantization})
          : BlockIndexBytesPerToken(region.head_dim, region.dtype,
                                    region.quantization);
  return region;
}

}  // namespace

std::string_view NameOf(RegionKind kind) {
  constexpr std::string_view kNames[] = {"kv", "latent", "index_k"};
  return kNames[static_cast<int>(kind)];
}

std::string_view NameOf(RegionOwner owner) {
  constexpr std::string_view kNames[] = {"target", "draft"};
  return kNames[static_cast<int>(owner)];
}

std::string_view NameOf(Quantization quantization, kernels::DType dtype) {
  if (quantization == Quantization::kNone) return NameOf(dtype);
  return quantization == Quantization::kFp8 ? "fp8" : "nvfp4";
}

std::string CacheRegion::Name() const {
  return fmt::format("{}.{}.{}", NameOf(owner), NameOf(kind), layer);
}

std::string CacheRegion::Format() const {
  const std::string_view type = NameOf(quantization, dtype);
  if (kind == RegionKind::kKv)
    return fmt::format("{}[2,{},{}]", type, heads, head_dim);
  return kind == RegionKind::kLatent
             ? fmt::format("{}[{}+{}]", type, head_dim, rope_dim)
             : fmt::format("{}[{}]", type, head_dim);
}

int64_t CacheLayout::BytesBefore(int32_t layers) const {
  const auto next = std::ranges::find_if(regions, [&](const CacheRegion& r) {
    return r.owner != RegionOwner::kTarget || r.layer >= layers;
  });
  return next == regions.end() ? page_bytes : next->offset;
}

CacheLayout MakeCacheLayout(const ModelConfig& target, kernels::DType dtype,
                            int32_t page_size, const DraftLayer& draft,
                            Quantization quantization) {
  CacheLayout layout{.page_size = page_size};
  const auto append = [&](CacheRegion region) {
    region.offset = layout.page_bytes;
    layout.page_bytes += region.bytes_per_token * page_size;
    layout.regions.push_back(region);
  };
  const auto add_layer = [&](const ModelConfig& config, int32_t index,
                             RegionOwner owner, int32_t layer) {
    const LayerKind kind = config.KindOf(index);
    const CacheRegion common{
        .owner = owner,
        .layer = layer,
        .dtype = dtype,
        .quantization = quantization == Quantization::kNvFp4
                            ? Quantization::kFp8
                            : quantization};
    CacheRegion attention = common;
    if (owner == RegionOwner::kTarget && kind.selection == Selection::kBlocks) {
      attention.quantization = quantization;
    }
    append(AttentionRegion(config, attention));
    if (kind.has_indexer()) append(IndexRegion(config, common));
  };
  for (int32_t layer = 0; layer < target.layers; ++layer) {
    add_layer(target, layer, RegionOwner::kTarget, layer);
  }
  if (draft.config != nullptr) {
    add_layer(*draft.config, draft.index, RegionOwner::kDraft, target.layers);
  }
  return layout;
}

}  // namespace baton
