#include "engine/model/decoder.h"

#include <algorithm>

#include "common/status.h"

namespace baton {
namespace {

using kernels::Rows;

constexpr char kEmbeddings[] = "model.embed_tokens.weight";
constexpr char kHead[] = "lm_head.weight";

}  // namespace

Decoder::Decoder(const ModelConfig& config, ModelLoader& loader)
    : final_norm_(config, "model.norm", loader),
      residual_(loader.Activations("residual", config.hidden_size)),
      hidden_(loader.Activations("hidden", config.hidden_size)) {
  LoadEmbeddingsAndHead(config, loader);
  for (int32_t i = 0; i < config.layers; ++i) {
    layers_.emplace_back(config,
                         LayerPlace{.prefix = LayerPrefix(config, i),
                                    .index = i,
                                    .number = i,
                                    .attention_inputs = config.hidden_size},
                         loader);
  }
  for (int32_t i = 0; i < config.mtp_layers; ++i) {
    loader.Ignore(LayerPrefix(config, config.layers + i));
  }
  // Other heads, such as a reward model's, do not feed the logits.
  loader.Fail(loader.Finish({"model.", "lm_head."}));
}

std::string Decoder::LayerPrefix(const ModelConfig&, int32_t index) {
  return fmt::format("model.layers.{}.", index);
}

// A tied model may store the shared matrix under either name or both. If both
// are there and differ, transformers keeps them apart, and so does this.
void Decoder::LoadEmbeddingsAndHead(const ModelConfig& config,
                                    ModelLoader& loader) {
  const TensorMap& tensors = loader.checkpoint().tensors();
  const auto embeddings = tensors.find(kEmbeddings);
  const auto head = tensors.find(kHead);
  const bool only_head = embeddings == tensors.end() && head != tensors.end();
  const bool tied =
      config.tied_embeddings &&
      (embeddings == tensors.end() || head == tensors.end() ||
       std::ranges::equal(embeddings->second.bytes, head->second.bytes));
  embeddings_ = loader.Matrix(tied && only_head ? kHead : kEmbeddings,
                              config.vocab_size, config.hidden_size);
  if (tied) loader.Ignore(kHead);
  head_ = tied ? embeddings_
               : loader.Matrix(kHead, config.vocab_size, config.hidden_size);
}

void Decoder::AttachCache(CacheBinder& binder) {
  for (DecoderLayer& layer : layers_) layer.AttachCache(binder);
}

Rows Decoder::Forward(kernels::Ops& ops, const kernels::Batch& batch,
                      const Observer& observer) const {
  const Rows residual = residual_.First(batch.num_rows);
  const Rows hidden = hidden_.First(batch.num_rows);
  ops.Embed(batch, *embeddings_, residual);
  Rows delta;
  for (int32_t i = 0; i < std::ssize(layers_); ++i) {
    layers_[i].input_norm().AddAndRun(ops, delta, residual, hidden);
    observer(i, residual);
    layers_[i].Run(ops, batch, hidden, residual, hidden);
    delta = hidden;
  }
  final_norm_.AddAndRun(ops, delta, residual, hidden);
  return hidden;
}

}  // namespace baton
