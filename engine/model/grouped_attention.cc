// Grouped-query attention over cached keys and values: all of them, a window,
// or the blocks that an indexer picks for each group.
#include <cmath>
#include <optional>
#include <vector>

#include "engine/model/blocks.h"
#include "engine/model/context_team.h"
#include "kernels/block_sparse_ops.h"

namespace baton {
namespace {

using kernels::Projected;
using kernels::Rows;

kernels::KvCache KvCacheOf(const BoundRegion& bound) {
  const CacheRegion& region = *bound.region;
  return {.data = bound.data,
          .dtype = region.dtype,
          .page_stride_bytes = bound.page_stride_bytes,
          .page_size = bound.page_size,
          .kv_heads = region.heads,
          .head_dim = region.head_dim,
          .quantization = region.quantization,
          .keys_only = region.kind == RegionKind::kIndexK,
          .window = region.window};
}

// Some heads of queries and keys, which are normed, rotated and cached alike.
struct Heads {
  int32_t first = 0;  // Their columns in the projected rows.
  int32_t cols = 0;
  kernels::RopeArgs rope;
  kernels::KvCache cache;

  void LoadNorms(const ModelConfig& config, const std::string& prefix,
                 int32_t dim, ModelLoader& loader) {
    rope.q_norm =
        loader.Vector(prefix + "q_norm.weight", dim, config.norm_offset);
    if (rope.projected == Projected::kNothing) return;
    rope.k_norm =
        loader.Vector(prefix + "k_norm.weight", dim, config.norm_offset);
  }

  kernels::RopeArgs RopeOf(Rows projected) const {
    kernels::RopeArgs args = rope;
    args.qkv = projected.Columns(first, cols);
    return args;
  }

  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             Rows projected) const {
    ops.RopeAndStore(batch, RopeOf(projected), cache);
  }

  Rows Queries(Rows projected) const {
    return projected.Columns(first, rope.q_heads * cache.head_dim);
  }
};

struct BlockIndexer {
  Heads heads;
  kernels::BlockSelection selection;
  int32_t local_blocks = 0;
};

Projected ProjectedBy(const ModelConfig& config, const LayerKind& kind) {
  if (!kind.owns_kv()) return Projected::kNothing;
  return config.gemma && config.gemma->keys_are_values && !kind.slides
             ? Projected::kKeys
             : Projected::kKeysAndValues;
}

kernels::RopeArgs RopeArgsOf(const ModelConfig& config, const LayerKind& kind,
                             const LayerPlace& place, ModelLoader& loader) {
  const RopeConfig& rope = config.RopeOf(kind);
  const float* rotations = loader.Rotations(rope);
  if (rotations != nullptr) rotations += int64_t{place.rope_offset} * rope.dim;
  return {.q_heads =
              loader.shard().OfTeam(kind.kv_heads).Heads(config.q_heads).count,
          .norm_eps = config.norm_eps,
          .rotations = rotations,
          .rotary_dim = rope.dim,
          .pairs_span_head = rope.span > 0,
          .norm_values = config.gemma.has_value(),
          .projected = ProjectedBy(config, kind)};
}

class GroupedAttention final : public AttentionBlock {
 public:
  GroupedAttention(const ModelConfig& config, const LayerPlace& place,
                   ModelLoader& loader)
      : number_(place.number),
        kind_(config.KindOf(place.index)),
        bidirectional_images_(config.bidirectional_images && kind_.slides),
        scale_(config.gemma
                   ? 1
                   : 1 / std::sqrt(static_cast<float>(kind_.head_dim))),
        team_(config.q_heads, kind_.kv_heads, kind_.head_dim, loader) {
    const std::string prefix = place.prefix + "self_attn.";
    // As published, or as transformers saves the text model alone.
    const std::string index_name =
        loader.HasAnyUnder(prefix + "indexer.") ? "indexer." : "index_";
    const bool sparse = kind_.has_indexer();
    const IndexConfig& index = config.index;

    heads_.rope = RopeArgsOf(config, kind_, place, loader);
    const Shard& shard = team_.shard();
    const auto heads = [&](const char* name, int32_t count) {
      return OwnHeads(name, count, kind_.head_dim, config.qkv_bias, shard);
    };
    const Projection queries = heads("q_proj", config.q_heads);
    std::vector<Projection> inputs = {queries};
    if (kind_.owns_kv()) {
      inputs.push_back(heads("k_proj", kind_.kv_heads));
    } else {
      // Published checkpoints have them all the same.
      for (const char* name : {"k_proj.", "v_proj.", "k_norm.", "v_norm."}) {
        loader.Ignore(prefix + name);
      }
    }
    if (heads_.rope.projected == Projected::kKeysAndValues) {
      inputs.push_back(heads("v_proj", kind_.kv_heads));
    }
    heads_.cols = KeptOutputs(inputs);
    if (sparse) {
      inputs.push_back(OwnHeads(index_name + "q_proj", index.heads, index.dim,
                                /*has_bias=*/false, shard));
      inputs.push_back({index_name + "k_proj", index.dim});
    }
    inputs_ = loader.Projections(prefix, inputs, place.attention_inputs);
    projected_ = loader.Activations("qkv", KeptOutputs(inputs));

    if (config.qk_norm)
      heads_.LoadNorms(config, prefix, kind_.head_dim, loader);
    if (sparse) {
      LoadIndexer(config, prefix + index_name, loader);
    } else if (index.switched_off) {
      loader.Ignore(prefix + index_name);
    }
    output_ = loader.Projections(
        prefix, {{"o_proj", config.hidden_size, config.output_bias}},
        queries.outputs,
        Times(loader.shard().Heads(config.q_heads), kind_.head_dim));
  }

  void AttachCache(CacheBinder& binder) override {
    const BoundRegion bound =
        kind_.owns_kv() ? binder.Bind(RegionKind::kKv, number_)
                        : binder.Share(RegionKind::kKv, kind_.kv_source);
    table_ = bound.table;
    heads_.cache = KvCacheOf(bound);
    heads_.cache.dealt = team_.SlotsOf(bound);
    heads_.cache.bidirectional_images = bidirectional_images_;
    if (indexer_)
      indexer_->heads.cache =
          KvCacheOf(binder.Bind(RegionKind::kIndexK, number_));
  }

  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             Rows x) const override {
    const Rows projected = projected_.First(x.rows);
    ops.MatMul(x, *inputs_.weight, inputs_.bias, projected);
    StoreHeads(ops, batch, projected);
  }

  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows x,
           Rows out) const override {
    const Rows projected = projected_.First(x.rows);
    ops.MatMul(x, *inputs_.weight, inputs_.bias, projected);
    Attend(ops, batch, projected, out);
  }

  void NormAndRun(kernels::Ops& ops, const kernels::Batch& batch,
                  const kernels::NormArgs& norm, Rows out) const override {
    const Rows projected = projected_.First(norm.residual.rows);
    ops.NormAndMatMul(norm, *inputs_.weight, inputs_.bias, projected);
    Attend(ops, batch, projected, out);
  }

 private:
  void Attend(kernels::Ops& ops, const kernels::Batch& batch, Rows projected,
              Rows out) const {
    const Rows attended = team_.values(projected.rows);
    const Rows log_sums = team_.log_sums(projected.rows);
    if (indexer_) {
      const auto& [heads, selection, local_blocks] = *indexer_;
      StoreHeads(ops, batch, projected);
      ops.block_sparse().SelectBlocks(batch, heads.Queries(projected),
                                      heads.cache, local_blocks, selection);
      ops.block_sparse().Attention(batch, heads_.Queries(projected),
                                   heads_.cache, selection, scale_, attended,
                                   log_sums);
    } else {
      ops.RopeAndAttend(WithTable(batch, table_), heads_.RopeOf(projected),
                        heads_.cache, scale_, attended, log_sums);
    }
    ops.MatMul(team_.Merge(projected.rows), *output_.weight, output_.bias, out);
  }

  void StoreHeads(kernels::Ops& ops, const kernels::Batch& batch,
                  Rows projected) const {
    heads_.Store(ops, WithTable(batch, table_), projected);
    if (indexer_) indexer_->heads.Store(ops, batch, projected);
  }

  void LoadIndexer(const ModelConfig& config, const std::string& prefix,
                   ModelLoader& loader) {
    const IndexConfig& index = config.index;
    BlockIndexer& indexer = indexer_.emplace(
        BlockIndexer{.heads = heads_, .local_blocks = index.local_blocks});
    indexer.heads.first = heads_.cols;
    indexer.heads.cols = projected_.cols - heads_.cols;
    indexer.heads.rope.q_heads = loader.shard().Heads(index.heads).count;
    indexer.heads.LoadNorms(config, prefix, index.dim, loader);
    const int64_t stride = int64_t{indexer.heads.rope.q_heads} * index.top_k;
    indexer.selection = {
        .blocks = static_cast<int32_t*>(loader.Workspace(
            "blocks", sizeof(int32_t) * stride * loader.limits().rows)),
        .stride = stride,
        .block_size = index.block_size,
        .top_k = index.top_k};
  }

  const int32_t number_;
  const LayerKind kind_;
  const bool bidirectional_images_;
  const float scale_;
  const ContextTeam team_;
  int32_t table_ = 0;
  // [queries | keys | values | index queries | index key], or some of them.
  Linear inputs_;
  Rows projected_;
  Heads heads_;
  std::optional<BlockIndexer> indexer_;
  Linear output_;
};

}  // namespace

std::unique_ptr<AttentionBlock> LoadGroupedAttention(const ModelConfig& config,
                                                     const LayerPlace& place,
                                                     ModelLoader& loader) {
  return std::make_unique<GroupedAttention>(config, place, loader);
}

}  // namespace baton
