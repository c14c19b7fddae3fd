// The dense feed-forward block.
#include "engine/model/blocks.h"

namespace baton {
namespace {

using kernels::Range;
using kernels::Rows;

// Published apart. transformers saves them fused for MiniMax's text model.
Linear LoadGateAndUp(const ModelConfig& config, const std::string& prefix,
                     int32_t width, Range own, ModelLoader& loader) {
  Projection gate = {"gate_proj", width, config.mlp_bias, own};
  Projection up = {"up_proj", width, config.mlp_bias, own};
  if (loader.HasMatrix(prefix + "gate_up_proj.weight")) {
    gate = up = {"gate_up_proj", int64_t{2} * width, config.mlp_bias, own};
    up.kept.first += width;
  }
  return loader.Projections(prefix, {gate, up}, config.hidden_size);
}

class GatedMlp final : public FeedForwardBlock {
 public:
  GatedMlp(const ModelConfig& config, const std::string& prefix, int32_t width,
           Range own, ModelLoader& loader)
      : gating_(config.gating),
        gate_up_(LoadGateAndUp(config, prefix, width, own, loader)),
        down_(loader.Projections(
            prefix, {{"down_proj", config.hidden_size, config.mlp_bias}}, width,
            own)),
        scratch_(loader.Activations("gate_up", 2 * own.count)),
        gated_(loader.Activations("gated", own.count)) {}

  void Run(kernels::Ops& ops, const kernels::Batch&, Rows x,
           Rows out) const override {
    const Rows gated = gated_.First(x.rows);
    ops.GatedMatMul(x, *gate_up_.weight, gate_up_.bias, scratch_.First(x.rows),
                    gated, gating_);
    ops.MatMul(gated, *down_.weight, down_.bias, out);
  }

  void NormAndRun(kernels::Ops& ops, const kernels::Batch&,
                  const kernels::NormArgs& norm, Rows out) const override {
    const Rows gated = gated_.First(norm.residual.rows);
    ops.NormAndGatedMatMul(norm, *gate_up_.weight, gate_up_.bias,
                           scratch_.First(gated.rows), gated, gating_);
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
  return std::make_unique<GatedMlp>(config, prefix, width,
                                    loader.shard().Width(width), loader);
}

}  // namespace baton
