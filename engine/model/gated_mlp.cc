// The dense feed-forward block.
#include "engine/model/blocks.h"

namespace baton {
namespace {

using kernels::Rows;

class GatedMlp final : public FeedForwardBlock {
 public:
  GatedMlp(const ModelConfig& config, const std::string& prefix, int32_t width,
           ModelLoader& loader)
      : gate_up_(loader.Projections(prefix,
                                    {{"gate_proj", width}, {"up_proj", width}},
                                    config.hidden_size, config.mlp_bias)),
        down_(loader.Projections(prefix, {{"down_proj", config.hidden_size}},
                                 width, config.mlp_bias)),
        scratch_(loader.Activations("gate_up", 2 * width)),
        gated_(loader.Activations("gated", width)) {}

  void Run(kernels::Ops& ops, const kernels::Batch&, Rows x) const override {
    const Rows gated = gated_.First(x.rows);
    ops.GatedMatMul(x, *gate_up_.weight, gate_up_.bias, scratch_.First(x.rows),
                    gated, {});
    ops.MatMul(gated, *down_.weight, down_.bias, x);
  }

 private:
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
