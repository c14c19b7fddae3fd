// The parts of a decoder layer. Calls only queue work, so they can be
// captured in a graph.
//
// Attention and feed-forward blocks load the loader's shard. Where that splits
// them, they take whole rows and give this rank's part of a sum.
#ifndef BATON_ENGINE_MODEL_BLOCKS_H_
#define BATON_ENGINE_MODEL_BLOCKS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "engine/cache/cache_binder.h"
#include "engine/model/config.h"
#include "engine/model/model_loader.h"
#include "kernels/ops.h"

namespace baton {

struct LayerPlace {
  std::string prefix;  // Of its tensors' names: "model.layers.3."
  int32_t index = 0;   // In its config. An MTP layer's is the number of layers.
  int32_t number = 0;  // In the cache's layout.
  int32_t attention_inputs = 0;  // The hidden size; twice that in EAGLE-3.
  int32_t rope_offset = 0;       // Added to a row's position, to rotate it.
};

class Block {
 public:
  virtual ~Block() = default;

  // `out` may be `x`.
  virtual void Run(kernels::Ops& ops, const kernels::Batch& batch,
                   kernels::Rows x, kernels::Rows out) const = 0;
  // The same of a norm's result. `out` may be its scratch.
  virtual void NormAndRun(kernels::Ops& ops, const kernels::Batch& batch,
                          const kernels::NormArgs& norm,
                          kernels::Rows out) const {
    ops.AddRmsNorm(norm.delta, norm.residual, norm.weight, norm.eps,
                   norm.scratch);
    Run(ops, batch, norm.scratch, out);
  }
};

class AttentionBlock : public Block {
 public:
  // Comes before the first op.
  virtual void AttachCache(CacheBinder& binder) = 0;
  // Writes the cache for the rows `x`, as Run would, and does no more.
  virtual void Store(kernels::Ops& ops, const kernels::Batch& batch,
                     kernels::Rows x) const = 0;
};

class FeedForwardBlock : public Block {};

// For a family that does more with those blocks' outputs than add them to the
// residual stream.
class OutputBlock {
 public:
  virtual ~OutputBlock() = default;

  // Rewrites `delta`, which is then added.
  virtual void AfterAttention(kernels::Ops& ops, kernels::Rows delta) const = 0;
  // Leaves the layer's result in `residual`, and clobbers `delta`.
  virtual void AfterFeedForward(kernels::Ops& ops, const kernels::Batch& batch,
                                kernels::Rows delta,
                                kernels::Rows residual) const = 0;
};

std::unique_ptr<AttentionBlock> LoadGroupedAttention(const ModelConfig& config,
                                                     const LayerPlace& place,
                                                     ModelLoader& loader);

std::unique_ptr<AttentionBlock> LoadLatentAttention(const ModelConfig& config,
                                                    const LatentConfig& latent,
                                                    const LayerPlace& place,
                                                    ModelLoader& loader);

// `prefix` is that of gate_proj, up_proj and down_proj.
std::unique_ptr<FeedForwardBlock> LoadGatedMlp(const ModelConfig& config,
                                               const std::string& prefix,
                                               int32_t width,
                                               ModelLoader& loader);
// `prefix` is that of the router's `gate` and of `experts`.
std::unique_ptr<FeedForwardBlock> LoadExperts(const ModelConfig& config,
                                              const std::string& prefix,
                                              ModelLoader& loader);

std::unique_ptr<OutputBlock> LoadGemmaOutputs(const ModelConfig& config,
                                              const GemmaConfig& gemma,
                                              const LayerPlace& place,
                                              ModelLoader& loader);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_BLOCKS_H_
