// Finds the common decoder's tensors in a checkpoint, under their published
// names, without touching a device.
#ifndef BATON_ENGINE_MODEL_DECODER_WEIGHTS_H_
#define BATON_ENGINE_MODEL_DECODER_WEIGHTS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/checkpoint.h"
#include "engine/model/config.h"
#include "kernels/device.h"

namespace baton {

// Tensors that are stacked into one; empty for one that the model lacks.
using TensorParts = std::vector<kernels::HostMatrix>;

struct LinearWeights {
  TensorParts weight;
  TensorParts bias;
};

struct LayerWeights {
  TensorParts attention_norm;
  LinearWeights qkv;
  TensorParts q_norm;
  TensorParts k_norm;
  LinearWeights output;
  TensorParts mlp_norm;
  LinearWeights gate_up;
  LinearWeights down;
};

struct DecoderWeights {
  TensorParts embeddings;
  std::vector<LayerWeights> layers;
  TensorParts final_norm;
  TensorParts head;  // Empty when the embeddings serve as the head.
};

// The result points into `checkpoint`. A tensor that the config gives no part
// is an error, like a missing one: ignoring it would change the answers.
absl::StatusOr<DecoderWeights> FindDecoderWeights(const ModelConfig& config,
                                                  const Checkpoint& checkpoint);

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_DECODER_WEIGHTS_H_
