// Multi-token prediction, from the layer that a checkpoint stores after its
// last. If there are several, the first serves every depth.
#include "engine/speculation/layer_drafter.h"

namespace baton {
namespace {

using kernels::Rows;

class MtpDrafter final : public LayerDrafter {
 public:
  MtpDrafter(const ModelConfig& config, const std::string& prefix,
             const Decoder& target, ModelLoader& loader)
      : LayerDrafter(config,
                     {.prefix = prefix,
                      .index = config.layers,
                      .number = config.layers,
                      .attention_inputs = config.hidden_size},
                     loader),
        token_norm_(config, prefix + "enorm", loader),
        state_norm_(config, prefix + "hnorm", loader),
        join_(loader.Matrix(prefix + "eh_proj.weight", config.hidden_size,
                            2 * int64_t{config.hidden_size})),
        output_norm_(config, prefix + "shared_head.norm", loader) {
    embeddings_ = target.embeddings();
    head_ = target.head();
    // Copies of the target's.
    loader.Ignore(prefix + "embed_tokens.");
    loader.Ignore(prefix + "shared_head.head.");
    loader.Fail(loader.Finish({prefix}));
  }

 private:
  Rows StatesOf(kernels::Ops&, Rows hidden, Rows) const override {
    return hidden;
  }

  Rows Join(kernels::Ops& ops, const Work& work) const override {
    const int32_t width = work.state.cols;
    token_norm_.Run(ops, work.spare, work.joined.Columns(0, width));
    state_norm_.Run(ops, work.state, work.joined.Columns(width, width));
    ops.MatMul(work.joined, *join_, nullptr, work.residual);
    input_norm().Run(ops, work.residual, work.spare);
    return work.spare;
  }

  Rows Finish(kernels::Ops& ops, const Work& work) const override {
    output_norm_.AddAndRun(ops, work.spare, work.residual, work.state);
    return work.state;
  }

  const RmsNorm token_norm_;
  const RmsNorm state_norm_;
  const kernels::Matrix* const join_;
  const RmsNorm output_norm_;
};

}  // namespace

std::unique_ptr<Drafter> LoadMtp(const ModelConfig& config,
                                 const Decoder& target, ModelLoader& loader) {
  return std::make_unique<MtpDrafter>(
      config, Decoder::LayerPrefix(config, config.layers), target, loader);
}

}  // namespace baton
