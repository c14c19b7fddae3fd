#include "engine/model/workload.h"

#include "kernels/block_sparse_ops.h"

namespace baton {
namespace {

std::string UnsupportedRegion(const ModelConfig& config, const Shard& shard,
                              const CacheRegion& region, kernels::Ops& ops) {
  if (region.kind == RegionKind::kKv) return "";
  if (!config.latent) {
    return ops.block_sparse().Unsupported(
        {.kv_heads = shard.Heads(config.kv_heads).count,
         .head_dim = config.head_dim,
         .index_heads = shard.Heads(config.index.heads).count,
         .index_dim = config.index.dim,
         .block_size = config.index.block_size,
         .top_k = config.index.top_k,
         .local_blocks = config.index.local_blocks});
  }
  return region.kind == RegionKind::kLatent
             ? ops.latent().Unsupported(
                   LatentShapeOf(config, *config.latent, shard),
                   region.quantization)
             : ops.indexer().Unsupported(
                   IndexerShapeOf(config, region.dtype, region.quantization));
}

}  // namespace

void AddToWorkload(const ModelConfig& config, const Shard& shard,
                   kernels::Workload& workload) {
  if (config.latent) return;
  for (const bool slides : {false, true}) {
    for (int32_t i = 0; i < config.layers; ++i) {
      const LayerKind kind = config.KindOf(i);
      if (kind.slides != slides) continue;
      workload.heads.push_back(
          {shard.OfTeam(kind.kv_heads).Heads(config.q_heads).count,
           shard.Heads(kind.kv_heads).count, kind.head_dim,
           config.RopeOf(kind).dim});
      break;  // The others of its type have the same heads.
    }
  }
}

std::string UnsupportedLayers(const ModelConfig& config, const Shard& shard,
                              const CacheLayout& layout, RegionOwner owner,
                              kernels::Ops& ops) {
  for (const CacheRegion& region : layout.regions) {
    if (region.owner != owner) continue;
    std::string why = UnsupportedRegion(config, shard, region, ops);
    if (why.empty() && config.experts.count > 0) {
      why = ops.experts().Unsupported(ExpertShapeOf(config, region.dtype),
                                      RoutingOf(config));
    }
    if (!why.empty()) return why;
  }
  return "";
}

kernels::ExpertShape ExpertShapeOf(const ModelConfig& config,
                                   kernels::DType dtype) {
  return {.dtype = dtype,
          .experts = config.experts.count,
          .top_k = config.experts.per_token,
          .hidden = config.hidden_size,
          .intermediate = config.experts.width};
}

kernels::Routing RoutingOf(const ModelConfig& config) {
  using Score = kernels::Routing::Score;
  const ExpertConfig& experts = config.experts;
  return {.score = experts.sigmoid ? Score::kSigmoid : Score::kSoftmax,
          .groups = experts.groups,
          .top_groups = experts.chosen_groups,
          .normalize = experts.normalize,
          .scale = experts.scale};
}

kernels::LatentShape LatentShapeOf(const ModelConfig& config,
                                   const LatentConfig& latent,
                                   const Shard& shard) {
  return {.heads = shard.OfTeam(/*kv_heads=*/1).Heads(config.q_heads).count,
          .rank = latent.kv_rank,
          .nope_dim = latent.nope_dim,
          .rope_dim = config.rope.dim,
          .value_dim = latent.value_dim};
}

kernels::IndexerShape IndexerShapeOf(const ModelConfig& config,
                                     kernels::DType dtype,
                                     kernels::Quantization quantization) {
  return {.heads = config.index.heads,
          .dim = config.index.dim,
          .rope_dim = config.rope.dim,
          .interleaved = config.index.interleaved,
          .top_k = config.index.top_k,
          .dtype = dtype,
          .quantization = quantization};
}

}  // namespace baton
