// The target model, as a series of device ops.
#ifndef BATON_ENGINE_MODEL_DECODER_H_
#define BATON_ENGINE_MODEL_DECODER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/model/decoder_layer.h"
#include "engine/model/gemma_inputs.h"

namespace baton {

// Calls only queue work, so they can be captured in a graph. With several
// ranks, all make the same calls, and each gets whole results.
class Decoder {
 public:
  // Told of each layer's input, the residual stream, when the layers before it
  // and its own attention have been queued.
  using Observer = std::function<void(int32_t layer, kernels::Rows input)>;

  // `loader` reports any failure, unused tensors included.
  Decoder(const ModelConfig& config, ModelLoader& loader);

  // "model.layers.3.", also for the MTP layers that follow the last.
  static std::string LayerPrefix(const ModelConfig& config, int32_t index);

  // Comes before the first Forward.
  void AttachCache(CacheBinder& binder);

  // Runs the batch through every layer, writing its cache. Returns the rows
  // after the final norm, which are valid until the next call.
  kernels::Rows Forward(kernels::Ops& ops, const kernels::Batch& batch,
                        const Observer& observer) const;

  // Forward in parts: consecutive runs of `layers`, then Finish or FinishRows.
  // The last layer stops after its attention, when the cache is complete.
  void RunLayers(kernels::Ops& ops, const kernels::Batch& batch,
                 kernels::Range layers, const Observer& observer) const;
  kernels::Rows Finish(kernels::Ops& ops, const kernels::Batch& batch) const;
  // Gives only the `count` rows that `indices` names on the device, which saves
  // the others' last feed-forward block. At most StepLimits::logit_rows.
  kernels::Rows FinishRows(kernels::Ops& ops, const kernels::Batch& batch,
                           const int32_t* indices, int32_t count) const;
  bool can_finish_rows() const { return can_finish_rows_; }

  // The embeddings of the batch's tokens, as the first layer takes them.
  void Embed(kernels::Ops& ops, const kernels::Batch& batch,
             kernels::Rows out) const;
  // Of some of Forward's rows. `logits` is float32.
  void Logits(kernels::Ops& ops, kernels::Rows hidden,
              kernels::Rows logits) const;

  const TokenEmbeddings& embeddings() const { return embeddings_; }
  const OutputHead& head() const { return head_; }

 private:
  void LoadEmbeddingsAndHead(const ModelConfig& config, ModelLoader& loader);
  kernels::Rows Finish(kernels::Ops& ops, const kernels::Batch& batch,
                       kernels::Rows residual, kernels::Rows delta) const;

  const bool can_finish_rows_;
  TokenEmbeddings embeddings_;
  OutputHead head_;
  float embedding_scale_ = 1;
  float logit_cap_ = 0;  // None if 0.
  std::optional<LayerInputs> layer_inputs_;
  std::vector<DecoderLayer> layers_;
  RmsNorm final_norm_;
  kernels::Rows residual_;
  kernels::Rows hidden_;
  kernels::Rows picked_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_DECODER_H_
