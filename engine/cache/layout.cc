#include "engine/cache/layout.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/indexer_ops.h"
#include "kernels/latent_ops.h"

namespace baton {
namespace {

using kernels::Quantization;

// A chat template may end a prompt with a few tokens that it leaves out when
// the next turn repeats it.
constexpr int32_t kRewindTokens = 16;

// These two complete a region that has its owner, layer and types.
CacheRegion AttentionRegion(const ModelConfig& config, const LayerKind& kind,
                            CacheRegion region) {
  if (config.latent) {
    region.kind = RegionKind::kLatent;
    region.head_dim = config.latent->kv_rank;
    region.rope_dim = config.rope.dim;
    region.bytes_per_token = LatentBytesPerToken(
        region.head_dim, region.rope_dim, region.dtype, region.quantization);
  } else {
    region.kind = RegionKind::kKv;
    region.heads = region.whole_heads = kind.kv_heads;
    region.head_dim = kind.head_dim;
    region.window = kind.slides ? config.window : 0;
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

// Gives each whole region its table. The regions that do not slide set the size
// of a page. The others are dealt out in turn, so that every page fills at
// about the same rate as the layers run.
void DealTables(CacheLayout& layout) {
  int64_t full_bytes = 0;
  int64_t widest = 0;
  int64_t sliding = 0;
  for (const CacheRegion& region : layout.regions) {
    if (region.window == 0) {
      full_bytes += region.bytes_per_token;
    } else {
      widest = std::max(widest, region.bytes_per_token);
      layout.window = std::max(layout.window, region.window);
      ++sliding;
    }
  }
  if (sliding == 0) return;
  const int64_t per_page = std::max(full_bytes, widest) / widest;
  layout.window_tables =
      static_cast<int32_t>((sliding + per_page - 1) / per_page);
  int32_t dealt = 0;
  for (CacheRegion& region : layout.regions) {
    if (region.window > 0) region.table = 1 + dealt++ % layout.window_tables;
  }
}

// Cuts each region down to a rank's share, and gives it its offset.
void PlaceRegions(const Shard& shard, CacheLayout& layout) {
  std::vector<int64_t> filled(layout.tables());
  for (CacheRegion& region : layout.regions) {
    region.heads = shard.Heads(region.whole_heads).count;
    region.bytes_per_token =
        region.bytes_per_token / region.whole_heads * region.heads;
    if (region.kind != RegionKind::kIndexK) {
      region.context_ranks =
          shard.parallelism.ContextRanksFor(region.whole_heads);
    }
    region.offset = filled[region.table];
    filled[region.table] += region.BytesPerPage(layout.page_size);
  }
  layout.page_bytes = std::ranges::max(filled);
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
  if (window > 0) {
    return fmt::format("{}[2,{},{}], window {}{}", type, whole_heads, head_dim,
                       window,
                       table > 0 ? fmt::format(", table {}", table) : "");
  }
  if (kind == RegionKind::kKv)
    return fmt::format("{}[2,{},{}]", type, whole_heads, head_dim);
  return kind == RegionKind::kLatent
             ? fmt::format("{}[{}+{}]", type, head_dim, rope_dim)
             : fmt::format("{}[{}]", type, head_dim);
}

int32_t CacheLayout::FirstPageRead(int64_t length) const {
  return static_cast<int32_t>(std::max<int64_t>(length - window, 0) /
                              page_size);
}

int32_t CacheLayout::FirstPageKept(int64_t length) const {
  return FirstPageRead((length - kRewindTokens) / page_size * page_size);
}

int32_t CacheLayout::WindowPagesFor(int64_t slots) const {
  return PagesFor(window) + PagesFor(kRewindTokens + page_size - 1 + slots);
}

int64_t CacheLayout::PagesOfPrompt(int64_t tokens) const {
  const int64_t pages = PagesFor(tokens);
  return pages + window_tables * (pages - FirstPageKept(tokens));
}

int64_t CacheLayout::BytesBefore(int32_t layers) const {
  int64_t bytes = page_bytes;
  for (const CacheRegion& region : regions) {
    if (region.owner != RegionOwner::kTarget || region.layer >= layers)
      bytes = std::min(bytes, region.offset);
  }
  return bytes;
}

CacheLayout MakeCacheLayout(const ModelConfig& target, kernels::DType dtype,
                            int32_t page_size, const DraftLayer& draft,
                            Quantization quantization, const Shard& shard) {
  CacheLayout layout{.page_size = page_size};
  const auto add_layer = [&](const ModelConfig& config, int32_t index,
                             RegionOwner owner, int32_t layer) {
    const LayerKind kind = config.KindOf(index);
    if (!kind.owns_kv()) return;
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
    layout.regions.push_back(AttentionRegion(config, kind, attention));
    if (kind.has_indexer())
      layout.regions.push_back(IndexRegion(config, common));
  };
  for (int32_t layer = 0; layer < target.layers; ++layer) {
    add_layer(target, layer, RegionOwner::kTarget, layer);
  }
  if (draft.config != nullptr) {
    add_layer(*draft.config, draft.index, RegionOwner::kDraft, target.layers);
  }
  DealTables(layout);
  PlaceRegions(shard, layout);
  return layout;
}

}  // namespace baton
