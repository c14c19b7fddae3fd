#include "engine/model/decoder.h"

#include <cmath>
#include <utility>

namespace baton {

using kernels::Rows;

Decoder::Decoder(ModelConfig config, const DecoderWeights& weights,
                 kernels::DType dtype, const Limits& limits, DeviceArena& arena)
    : config_(std::move(config)) {
  const auto linear = [&](const LinearWeights& from) {
    return Linear{arena.Matrix(from.weight, dtype),
                  arena.Vector(from.bias, dtype)};
  };
  embeddings_ = arena.Matrix(weights.embeddings, dtype);
  for (const LayerWeights& from : weights.layers) {
    layers_.push_back(
        {.attention_norm = arena.Vector(from.attention_norm, dtype),
         .qkv = linear(from.qkv),
         .q_norm = arena.Vector(from.q_norm, dtype),
         .k_norm = arena.Vector(from.k_norm, dtype),
         .output = linear(from.output),
         .mlp_norm = arena.Vector(from.mlp_norm, dtype),
         .gate_up = linear(from.gate_up),
         .down = linear(from.down)});
  }
  final_norm_ = arena.Vector(weights.final_norm, dtype);
  head_ =
      weights.head.empty() ? embeddings_ : arena.Matrix(weights.head, dtype);
  rotations_ = arena.Floats(
      MakeRotations(config_.rope, config_.head_dim, limits.max_positions));

  const auto rows = [&](int32_t cols) {
    return arena.Rows(dtype, limits.max_rows, cols);
  };
  residual_ = rows(config_.hidden_size);
  hidden_ = rows(config_.hidden_size);
  qkv_ = rows((config_.q_heads + 2 * config_.kv_heads) * config_.head_dim);
  attended_ = rows(config_.q_heads * config_.head_dim);
  gate_up_ = rows(2 * config_.intermediate_size);
  gated_ = rows(config_.intermediate_size);
  last_hidden_ = arena.Rows(dtype, limits.max_logit_rows, config_.hidden_size);
  logits_ = arena.Rows(kernels::DType::kFloat32, limits.max_logit_rows,
                       config_.vocab_size);
}

void Decoder::AttachCache(const CacheLayout& layout, void* pool) {
  for (int32_t i = 0; i < config_.layers; ++i) {
    layers_[i].cache = layout.KvOf(RegionOwner::kTarget, i, pool);
  }
}

void Decoder::Forward(kernels::Ops& ops, const kernels::Batch& batch,
                      const std::function<void(int32_t)>& queued) const {
  const Rows residual = residual_.First(batch.num_rows);
  const Rows hidden = hidden_.First(batch.num_rows);
  ops.Embed(batch, *embeddings_, residual);
  Rows delta;
  for (int32_t i = 0; i < config_.layers; ++i) {
    RunLayer(ops, batch, layers_[i], delta);
    delta = hidden;
    if (queued) queued(i + 1);
  }
  ops.AddRmsNorm(delta, residual, final_norm_, config_.norm_eps, hidden);
}

void Decoder::RunLayer(kernels::Ops& ops, const kernels::Batch& batch,
                       const Layer& layer, Rows delta) const {
  const int32_t rows = batch.num_rows;
  const Rows residual = residual_.First(rows);
  const Rows hidden = hidden_.First(rows);
  const Rows qkv = qkv_.First(rows);
  const Rows attended = attended_.First(rows);
  const Rows gated = gated_.First(rows);
  const float eps = config_.norm_eps;
  const float scale = 1 / std::sqrt(static_cast<float>(config_.head_dim));

  ops.AddRmsNorm(delta, residual, layer.attention_norm, eps, hidden);
  ops.MatMul(hidden, *layer.qkv.weight, layer.qkv.bias, qkv);
  ops.RopeAndStore(batch,
                   {.qkv = qkv,
                    .q_heads = config_.q_heads,
                    .q_norm = layer.q_norm,
                    .k_norm = layer.k_norm,
                    .norm_eps = eps,
                    .rotations = rotations_},
                   layer.cache);
  ops.Attention(batch, qkv.Columns(0, attended.cols), layer.cache, scale,
                attended);
  ops.MatMul(attended, *layer.output.weight, layer.output.bias, hidden);

  ops.AddRmsNorm(hidden, residual, layer.mlp_norm, eps, hidden);
  ops.GatedMatMul(hidden, *layer.gate_up.weight, layer.gate_up.bias,
                  gate_up_.First(rows), gated);
  ops.MatMul(gated, *layer.down.weight, layer.down.bias, hidden);
}

Rows Decoder::Logits(kernels::Ops& ops, const int32_t* batch_rows,
                     int32_t count) const {
  const Rows last_hidden = last_hidden_.First(count);
  const Rows logits = logits_.First(count);
  ops.GatherRows(hidden_, batch_rows, last_hidden);
  ops.MatMul(last_hidden, *head_, nullptr, logits);
  return logits;
}

}  // namespace baton
