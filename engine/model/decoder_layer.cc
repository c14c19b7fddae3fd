#include "engine/model/decoder_layer.h"

#include "kernels/rowwise_ops.h"

namespace baton {
namespace {

std::unique_ptr<FeedForwardBlock> LoadFeedForward(const ModelConfig& config,
                                                  const LayerPlace& place,
                                                  ModelLoader& loader) {
  const LayerKind kind = config.KindOf(place.index);
  // A plan has no tensors to go by, and a quantisation's rules use the names
  // that the family publishes.
  const std::string minimax = place.prefix + "block_sparse_moe.";
  std::string prefix = place.prefix + "mlp.";
  if (loader.HasAnyUnder(minimax) ||
      (!loader.HasAnyUnder(prefix) && kind.has_experts &&
       config.model_type.starts_with("minimax"))) {
    prefix = minimax;
  }
  if (config.gemma) {  // Its experts are part of its OutputBlock.
    const bool wide = config.gemma->double_wide_mlp && !kind.owns_kv();
    return LoadGatedMlp(config, prefix,
                        (wide ? 2 : 1) * config.intermediate_size, loader);
  }
  // No config says whether an MTP layer is dense.
  const bool dense_mtp = place.index >= config.layers &&
                         loader.HasMatrix(prefix + "down_proj.weight");
  return kind.has_experts && !dense_mtp
             ? LoadExperts(config, prefix, loader)
             : LoadGatedMlp(config, prefix, config.intermediate_size, loader);
}

}  // namespace

RmsNorm::RmsNorm(const ModelConfig& config, const std::string& name,
                 ModelLoader& loader)
    : weight_(loader.Vector(name + ".weight", config.hidden_size,
                            config.norm_offset)),
      eps_(config.norm_eps) {}

void RmsNorm::RunAndAdd(kernels::Ops& ops, kernels::Rows x, kernels::Rows sum,
                        float factor) const {
  ops.rowwise().AddNormed(x, weight_, eps_, factor, sum);
}

DecoderLayer::DecoderLayer(const ModelConfig& config, const LayerPlace& place,
                           ModelLoader& loader)
    : input_norm_(config, place.prefix + "input_layernorm", loader),
      attention_(config.latent ? LoadLatentAttention(config, *config.latent,
                                                     place, loader)
                               : LoadGroupedAttention(config, place, loader)),
      mlp_norm_(config,
                place.prefix + (config.gemma ? "pre_feedforward_layernorm"
                                             : "post_attention_layernorm"),
                loader),
      mlp_(LoadFeedForward(config, place, loader)),
      outputs_(config.gemma
                   ? LoadGemmaOutputs(config, *config.gemma, place, loader)
                   : nullptr),
      sum_(loader) {}

void DecoderLayer::Attend(kernels::Ops& ops, const kernels::Batch& batch,
                          kernels::Rows x, kernels::Rows delta) const {
  attention_->Run(ops, batch, x, delta);
  AfterAttention(ops, delta);
}

void DecoderLayer::NormAndAttend(kernels::Ops& ops, const kernels::Batch& batch,
                                 kernels::Rows added, kernels::Rows residual,
                                 kernels::Rows delta) const {
  attention_->NormAndRun(ops, batch, input_norm_.Of(added, residual, delta),
                         delta);
  AfterAttention(ops, delta);
}

void DecoderLayer::AfterAttention(kernels::Ops& ops,
                                  kernels::Rows delta) const {
  sum_.Run(delta);
  if (outputs_) outputs_->AfterAttention(ops, delta);
}

kernels::Rows DecoderLayer::FeedForward(kernels::Ops& ops,
                                        const kernels::Batch& batch,
                                        kernels::Rows residual,
                                        kernels::Rows delta) const {
  mlp_->NormAndRun(ops, batch, mlp_norm_.Of(delta, residual, delta), delta);
  sum_.Run(delta);
  if (outputs_) outputs_->AfterFeedForward(ops, batch, delta, residual);
  return LeftToAdd(delta);
}

}  // namespace baton
