// One pre-norm layer, of a target or of a drafter.
#ifndef BATON_ENGINE_MODEL_DECODER_LAYER_H_
#define BATON_ENGINE_MODEL_DECODER_LAYER_H_

#include <memory>
#include <string>

#include "engine/model/blocks.h"
#include "engine/model/split_ops.h"

namespace baton {

// An RMS norm as `config`'s family defines it.
class RmsNorm {
 public:
  // `name` is without ".weight".
  RmsNorm(const ModelConfig& config, const std::string& name,
          ModelLoader& loader);

  void Run(kernels::Ops& ops, kernels::Rows x, kernels::Rows out) const {
    AddAndRun(ops, {}, x, out);
  }
  // residual += delta, unless `delta` is empty; then norms it.
  void AddAndRun(kernels::Ops& ops, kernels::Rows delta, kernels::Rows residual,
                 kernels::Rows out) const {
    ops.AddRmsNorm(delta, residual, weight_, eps_, out);
  }
  // AddAndRun, for an op to carry out.
  kernels::NormArgs Of(kernels::Rows delta, kernels::Rows residual,
                       kernels::Rows scratch) const {
    return {delta, residual, weight_, eps_, scratch};
  }
  // sum = (sum + the norm of x) * factor.
  void RunAndAdd(kernels::Ops& ops, kernels::Rows x, kernels::Rows sum,
                 float factor = 1) const;

 private:
  const float* weight_;
  float eps_;
};

// The caller may apply the input norm, since a drafter may feed attention more
// than the residual stream.
class DecoderLayer {
 public:
  DecoderLayer(const ModelConfig& config, const LayerPlace& place,
               ModelLoader& loader);

  const RmsNorm& input_norm() const { return input_norm_; }

  void AttachCache(CacheBinder& binder) { attention_->AttachCache(binder); }

  // Only writes the cache, from the normed input `x`.
  void Store(kernels::Ops& ops, const kernels::Batch& batch,
             kernels::Rows x) const {
    attention_->Store(ops, batch, x);
  }
  // Adds attention to `residual`, and returns what is still to be added:
  // `delta`, which may be `x`, or for Gemma nothing.
  kernels::Rows Run(kernels::Ops& ops, const kernels::Batch& batch,
                    kernels::Rows x, kernels::Rows residual,
                    kernels::Rows delta) const {
    Attend(ops, batch, x, delta);
    return FeedForward(ops, batch, residual, delta);
  }
  // Run's two halves. The first leaves in `delta` what the second adds.
  void Attend(kernels::Ops& ops, const kernels::Batch& batch, kernels::Rows x,
              kernels::Rows delta) const;
  kernels::Rows FeedForward(kernels::Ops& ops, const kernels::Batch& batch,
                            kernels::Rows residual, kernels::Rows delta) const;
  // Attend, with the input norm before it, which adds `added` to `residual`.
  void NormAndAttend(kernels::Ops& ops, const kernels::Batch& batch,
                     kernels::Rows added, kernels::Rows residual,
                     kernels::Rows delta) const;

  // What Run returns, given its `delta`.
  kernels::Rows LeftToAdd(kernels::Rows delta) const {
    return outputs_ ? kernels::Rows{} : delta;
  }

 private:
  void AfterAttention(kernels::Ops& ops, kernels::Rows delta) const;

  RmsNorm input_norm_;
  std::unique_ptr<AttentionBlock> attention_;
  RmsNorm mlp_norm_;
  std::unique_ptr<FeedForwardBlock> mlp_;
  std::unique_ptr<OutputBlock> outputs_;  // Null in most families.
  RankSum sum_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_DECODER_LAYER_H_
