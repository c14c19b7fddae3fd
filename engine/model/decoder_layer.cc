#include "engine/model/decoder_layer.h"

namespace baton {

RmsNorm::RmsNorm(const ModelConfig& config, const std::string& name,
                 ModelLoader& loader)
    : weight_(loader.Vector(name + ".weight", config.hidden_size)),
      eps_(config.norm_eps) {}

DecoderLayer::DecoderLayer(const ModelConfig& config, const LayerPlace& place,
                           ModelLoader& loader)
    : input_norm_(config, place.prefix + "input_layernorm", loader),
      attention_(LoadGroupedAttention(config, place, loader)),
      mlp_norm_(config, place.prefix + "post_attention_layernorm", loader),
      mlp_(LoadGatedMlp(config, place.prefix + "mlp.", config.intermediate_size,
                        loader)) {}

void DecoderLayer::Run(kernels::Ops& ops, const kernels::Batch& batch,
                       kernels::Rows x, kernels::Rows residual,
                       kernels::Rows delta) const {
  attention_->Run(ops, batch, x, delta);
  mlp_norm_.AddAndRun(ops, delta, residual, delta);
  mlp_->Run(ops, batch, delta);
}

}  // namespace baton
