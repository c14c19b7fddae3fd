// Gemma's per-layer inputs: a small second embedding of each token for every
// layer, mixed with a projection of the first.
#ifndef BATON_ENGINE_MODEL_GEMMA_INPUTS_H_
#define BATON_ENGINE_MODEL_GEMMA_INPUTS_H_

#include <cstdint>

#include "engine/model/blocks.h"
#include "engine/model/split_ops.h"

namespace baton {

inline float RoundedTo(kernels::DType dtype, float value) {
  return dtype == kernels::DType::kBFloat16
             ? kernels::BFloat16ToFloat(kernels::FloatToBFloat16(value))
             : value;
}

// What Gemma multiplies an embedding of that size by: its square root, which
// transformers rounds to the weights' type.
float EmbeddingScale(int32_t size, kernels::DType dtype);

class LayerInputs {
 public:
  LayerInputs(const ModelConfig& config, const GemmaConfig& gemma,
              ModelLoader& loader);

  // Where Run leaves the inputs of every layer, side by side.
  static kernels::Rows Results(const ModelConfig& config,
                               const GemmaConfig& gemma, ModelLoader& loader);

  // `embedded` is the first layer's input, images included.
  void Run(kernels::Ops& ops, const kernels::Batch& batch,
           kernels::Rows embedded) const;

 private:
  const int32_t size_;
  const float eps_;
  const kernels::Rows inputs_;
  const kernels::Rows projected_;
  const TokenEmbeddings embeddings_;
  const kernels::Matrix* const projection_;
  const float* const norm_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_GEMMA_INPUTS_H_
