// The pre-norm decoder of Llama and Qwen, as a series of device ops.
#ifndef BATON_ENGINE_MODEL_DECODER_H_
#define BATON_ENGINE_MODEL_DECODER_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/cache/layout.h"
#include "engine/model/config.h"
#include "engine/model/decoder_weights.h"
#include "engine/model/device_arena.h"
#include "kernels/ops.h"

namespace baton {

// Calls only queue work, so they can be captured in a graph.
class Decoder {
 public:
  struct Limits {
    int32_t max_rows = 0;
    int32_t max_logit_rows = 0;
    int32_t max_positions = 0;
  };

  // Loads everything into `arena`, which reports any failure and outlives
  // this.
  Decoder(ModelConfig config, const DecoderWeights& weights,
          kernels::DType dtype, const Limits& limits, DeviceArena& arena);

  // Comes before the first Forward.
  void AttachCache(const CacheLayout& layout, void* pool);

  // Runs the batch through every layer, writing its keys and values. After
  // queueing each layer it tells `queued`, if given, how many are queued.
  void Forward(
      kernels::Ops& ops, const kernels::Batch& batch,
      const std::function<void(int32_t layers)>& queued = nullptr) const;

  // Where attention reads a layer's cache.
  const kernels::KvCache& cache(int32_t layer) const {
    return layers_[layer].cache;
  }

  // The float32 logits of some rows of the last Forward; valid until the next
  // call. `batch_rows` is on the device.
  kernels::Rows Logits(kernels::Ops& ops, const int32_t* batch_rows,
                       int32_t count) const;

 private:
  struct Linear {
    const kernels::Matrix* weight;
    const float* bias;
  };
  struct Layer {
    const float* attention_norm;
    Linear qkv;
    const float* q_norm;
    const float* k_norm;
    Linear output;
    const float* mlp_norm;
    Linear gate_up;
    Linear down;
    kernels::KvCache cache;
  };

  // Adds `delta`, the previous layer's output, to the residual stream, and
  // leaves this layer's output in `hidden_`.
  void RunLayer(kernels::Ops& ops, const kernels::Batch& batch,
                const Layer& layer, kernels::Rows delta) const;

  const ModelConfig config_;
  const kernels::Matrix* embeddings_;
  std::vector<Layer> layers_;
  const float* final_norm_;
  const kernels::Matrix* head_;
  const float* rotations_;

  // Activations, sized for the largest batch.
  kernels::Rows residual_;
  kernels::Rows hidden_;
  kernels::Rows qkv_;
  kernels::Rows attended_;
  kernels::Rows gate_up_;
  kernels::Rows gated_;
  kernels::Rows last_hidden_;
  kernels::Rows logits_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_DECODER_H_
