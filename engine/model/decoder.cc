#include "engine/model/decoder.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/rowwise_ops.h"
#include "kernels/vision_ops.h"

namespace baton {

using kernels::Rows;

// Gemma's layers have inputs of their own for each row, and data-parallel ranks
// must all bring their experts as many rows.
Decoder::Decoder(const ModelConfig& config, ModelLoader& loader)
    : can_finish_rows_(!config.gemma &&
                       !loader.shard().parallelism.data_parallel),
      final_norm_(config, config.BodyPrefix() + "norm", loader),
      residual_(loader.Activations("residual", config.hidden_size)),
      hidden_(loader.Activations("hidden", config.hidden_size)),
      picked_(hidden_.First(loader.limits().logit_rows)) {
  picked_.data = loader.Workspace(
      "picked", SizeOf(picked_.dtype) * picked_.rows * picked_.stride);
  loader.Expect(config.weights);
  LoadEmbeddingsAndHead(config, loader);
  if (const std::optional<GemmaConfig>& gemma = config.gemma) {
    embedding_scale_ = EmbeddingScale(config.hidden_size, loader.dtype());
    logit_cap_ = gemma->logit_cap;
    if (gemma->layer_input_size > 0)
      layer_inputs_.emplace(config, *gemma, loader);
  }
  for (int32_t i = 0; i < config.layers; ++i) {
    // transformers saves Kimi K2.5's layers under its tower's name for them.
    std::string prefix = fmt::format("{}blocks.{}.", config.BodyPrefix(), i);
    if (!loader.HasAnyUnder(prefix)) prefix = LayerPrefix(config, i);
    layers_.emplace_back(config,
                         LayerPlace{.prefix = prefix,
                                    .index = i,
                                    .number = i,
                                    .attention_inputs = config.hidden_size},
                         loader);
  }
  for (int32_t i = 0; i < config.mtp_layers; ++i) {
    loader.Ignore(LayerPrefix(config, config.layers + i));
  }
  // MiniMax-M3 keeps its MTP modules under a name of their own.
  loader.Ignore(config.BodyPrefix() + "mtp.");
  // Other parts, such as a reward head or a vision tower, do not feed the
  // logits.
  loader.Fail(
      loader.Finish({config.BodyPrefix(), config.tensor_prefix + "lm_head."}));
}

std::string Decoder::LayerPrefix(const ModelConfig& config, int32_t index) {
  return fmt::format("{}layers.{}.", config.BodyPrefix(), index);
}

// A tied model may store the shared matrix under either name or both. If both
// are there and differ, transformers keeps them apart, and so does this.
void Decoder::LoadEmbeddingsAndHead(const ModelConfig& config,
                                    ModelLoader& loader) {
  const std::string embeddings_name =
      config.BodyPrefix() + "embed_tokens.weight";
  const std::string head_name = config.tensor_prefix + "lm_head.weight";
  const TensorMap& tensors = loader.checkpoint().tensors();
  const auto embeddings = tensors.find(embeddings_name);
  const auto head = tensors.find(head_name);
  const bool only_head = embeddings == tensors.end() && head != tensors.end();
  const bool tied =
      config.tied_embeddings &&
      (embeddings == tensors.end() || head == tensors.end() ||
       std::ranges::equal(embeddings->second.bytes, head->second.bytes));
  const Weights table =
      loader.FindMatrix(tied && only_head ? head_name : embeddings_name,
                        config.vocab_size, config.hidden_size);
  embeddings_ = {table, loader};
  if (tied) loader.Ignore(head_name);
  head_ = tied ? OutputHead::TiedTo(embeddings_, table, loader)
               : OutputHead(loader.FindMatrix(head_name, config.vocab_size,
                                              config.hidden_size),
                            loader);
}

void Decoder::AttachCache(CacheBinder& binder) {
  for (DecoderLayer& layer : layers_) layer.AttachCache(binder);
}

Rows Decoder::Forward(kernels::Ops& ops, const kernels::Batch& batch,
                      const Observer& observer) const {
  RunLayers(ops, batch, {0, static_cast<int32_t>(layers_.size())}, observer);
  return Finish(ops, batch);
}

void Decoder::RunLayers(kernels::Ops& ops, const kernels::Batch& batch,
                        kernels::Range layers, const Observer& observer) const {
  const Rows residual = residual_.First(batch.num_rows);
  const Rows hidden = hidden_.First(batch.num_rows);
  if (layers.first == 0) {
    Embed(ops, batch, residual);
    if (batch.num_images > 0) ops.vision().PlaceImages(batch, residual);
    if (layer_inputs_) layer_inputs_->Run(ops, batch, residual);
  }
  for (int32_t i = layers.first; i < layers.first + layers.count; ++i) {
    const DecoderLayer& layer = layers_[i];
    const Rows delta = i == 0 ? Rows{} : layers_[i - 1].LeftToAdd(hidden);
    layer.NormAndAttend(ops, batch, delta, residual, hidden);
    observer(i, residual);
    if (&layer != &layers_.back())
      layer.FeedForward(ops, batch, residual, hidden);
  }
}

Rows Decoder::Finish(kernels::Ops& ops, const kernels::Batch& batch) const {
  return Finish(ops, batch, residual_.First(batch.num_rows),
                hidden_.First(batch.num_rows));
}

// A feed-forward block asks the batch only which rows are padding, and none of
// its first `count` is.
Rows Decoder::FinishRows(kernels::Ops& ops, const kernels::Batch& batch,
                         const int32_t* indices, int32_t count) const {
  BATON_CHECK(can_finish_rows_ && count <= picked_.rows);
  const Rows residual = picked_.First(count);
  const Rows delta = residual_.First(count);
  if (count == 0) return delta;
  ops.GatherRows(residual_.First(batch.num_rows), indices, residual);
  ops.GatherRows(hidden_.First(batch.num_rows), indices, delta);
  return Finish(ops, batch, residual, delta);
}

Rows Decoder::Finish(kernels::Ops& ops, const kernels::Batch& batch,
                     Rows residual, Rows delta) const {
  final_norm_.AddAndRun(ops,
                        layers_.back().FeedForward(ops, batch, residual, delta),
                        residual, delta);
  return delta;
}

void Decoder::Embed(kernels::Ops& ops, const kernels::Batch& batch,
                    Rows out) const {
  embeddings_.Run(ops, batch, out);
  if (embedding_scale_ != 1) ops.rowwise().Scale(out, embedding_scale_);
}

void Decoder::Logits(kernels::Ops& ops, Rows hidden, Rows logits) const {
  head_.Run(ops, hidden, logits);
  if (logit_cap_ > 0) ops.rowwise().SoftCap(logits, logit_cap_);
}

}  // namespace baton
