// The dense feed-forward block.
#include "engine/model/blocks.h"

namespace baton {
namespace {

using kernels::Rows;

// Published apart. transformers saves them fused for MiniMax's text model.
Linear LoadGateAndUp(const ModelConfig& config, const std::string& prefix,
                     int32_t width, ModelLoader& loader) {
  if (loader.HasMatrix(prefix + "gate_up_proj.weight")) {
    return loader.Projections(prefix, {{"gate_up_proj", 2 * width}},
                              config.hidden_size, config.mlp_bias);
  }
  return loader.Projections(prefix, {{"gate_proj", width}, {"up_proj", width}},
                            config.hidden_size, config.mlp_bias);
}

class GatedMlp final : public FeedForwardBlock {
 public:
  GatedMlp(const ModelConfig& config, const std::string& prefix, int32_t width,
           ModelLoader& loader)
      : gating_(config.gating),
        gate_up_(LoadGateAndUp(config, prefix, width, loader)),
        down_(loader.Projections(prefix, {{"down_proj", config.hidden_size}},
                                 width, config.mlp_bias)),
        scratch_(loader.Activations("gate_up", 2 * width)),
        gated_(loader.Activations("gated", width)) {}

  void Run(kernels::Ops& ops, const kernels::Batch&, Rows x,
           Rows out) const override {
    const Rows gated = gated_.First(x.rows);
    ops.GatedMatMul(x, *gate_up_.weight, gate_up_.bias, scratch_.First(x.rows),
                    gated, gating_);
    ops.MatMul(gated, *down_.weight, down_.bias, out);
  }

 private:
  const kernels::Gating gating_;
  const Linear gate_up_;
  const Linear down_;
  const Rows scratch_;
  const Rows gated_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> LoadGatedMlp(const ModelConfig& config,
                                               const std::string& prefix,
                                               int32_t width,
                                               ModelLoader& loader) {
  return std::make_unique<GatedMlp>(config, prefix, width, loader);
}

}  // namespace baton
