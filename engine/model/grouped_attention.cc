// Grouped-query attention over cached keys and values.
#include <cmath>

#include "engine/model/blocks.h"

namespace baton {
namespace {

using kernels::Rows;

class GroupedAttention final : public AttentionBlock {
 public:
  GroupedAttention(const ModelConfig& config, const LayerPlace& place,
                   ModelLoader& loader)
      : number_(place.number),
        scale_(1 / std::sqrt(static_cast<float>(config.head_dim))) {
    const std::string prefix = place.prefix + "self_attn.";
    const int32_t queries = config.q_heads * config.head_dim;
    const int32_t keys = config.kv_heads * config.head_dim;
    qkv_ = loader.Projections(
        prefix, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}},
        place.attention_inputs, config.qkv_bias);
    rope_ = {.qkv = loader.Activations("qkv", queries + 2 * keys),
             .q_heads = config.q_heads,
             .norm_eps = config.norm_eps,
             .rotations = loader.Rotations(config.rope, config.head_dim)};
    if (config.qk_norm) {
      rope_.q_norm = loader.Vector(prefix + "q_norm.weight", config.head_dim);
      rope_.k_norm = loader.Vector(prefix + "k_norm.weight", config.head_dim);
    }
    output_ = loader.Projections(prefix, {{"o_proj", config.hidden_size}},
                                 queries, config.output_bias);
    attended_ = loader.Activations("attended", queries);
  }

  void AttachCache(CacheBinder& binder) override {
    const BoundRegion bound = binder.Bind(RegionKind::kKv, number_);
    cache_ = {.data = bound.data,
              .dtype = bound.region->dtype,
              .page_stride_bytes = bound.page_stride_bytes,
              .page_size = bound.page_size,
              .kv_heads = bound.region->heads,
              .head_dim = bound.region->head_dim};
  }

  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             Rows x) const override {
    kernels::RopeArgs rope = rope_;
    rope.qkv = rope_.qkv.First(x.rows);
    ops.MatMul(x, *qkv_.weight, qkv_.bias, rope.qkv);
    ops.RopeAndStore(batch, rope, cache_);
  }

  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows x,
           Rows out) const override {
    Store(ops, batch, x);
    const Rows attended = attended_.First(x.rows);
    ops.Attention(batch, rope_.qkv.First(x.rows).Columns(0, attended.cols),
                  cache_, scale_, attended);
    ops.MatMul(attended, *output_.weight, output_.bias, out);
  }

 private:
  const int32_t number_;
  const float scale_;
  Linear qkv_;
  kernels::RopeArgs rope_;
  Linear output_;
  Rows attended_;
  kernels::KvCache cache_;
};

}  // namespace

std::unique_ptr<AttentionBlock> LoadGroupedAttention(const ModelConfig& config,
                                                     const LayerPlace& place,
                                                     ModelLoader& loader) {
  return std::make_unique<GroupedAttention>(config, place, loader);
}

}  // namespace baton
