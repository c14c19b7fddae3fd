#include "engine/model/gemma_inputs.h"

#include <cmath>
#include <numbers>

#include "kernels/rowwise_ops.h"

namespace baton {
namespace {

using kernels::Rows;

// With no gap between rows, so that they can be cut into shorter ones.
Rows PackedRows(const std::string& use, int32_t cols, ModelLoader& loader) {
  const int32_t rows = loader.limits().rows;
  return {loader.Workspace(use, SizeOf(loader.dtype()) * rows * cols),
          loader.dtype(), rows, cols, cols};
}

Rows CutInto(const Rows& packed, int32_t cols) {
  return {packed.data, packed.dtype, packed.rows * (packed.cols / cols), cols,
          cols};
}

}  // namespace

float EmbeddingScale(int32_t size, kernels::DType dtype) {
  return RoundedTo(dtype, static_cast<float>(std::sqrt(size)));
}

Rows LayerInputs::Results(const ModelConfig& config, const GemmaConfig& gemma,
                          ModelLoader& loader) {
  return PackedRows("layer inputs", config.layers * gemma.layer_input_size,
                    loader);
}

// Norming x / sqrt(H) is norming x with H times the epsilon.
LayerInputs::LayerInputs(const ModelConfig& config, const GemmaConfig& gemma,
                         ModelLoader& loader)
    : size_(gemma.layer_input_size),
      eps_(config.norm_eps * static_cast<float>(config.hidden_size)),
      inputs_(Results(config, gemma, loader)),
      projected_(PackedRows("layer projections", inputs_.cols, loader)),
      embeddings_(loader.FindMatrix(
                      config.BodyPrefix() + "embed_tokens_per_layer.weight",
                      gemma.layer_input_vocab_size, inputs_.cols),
                  loader),
      projection_(loader.Matrix(
          config.BodyPrefix() + "per_layer_model_projection.weight",
          inputs_.cols, config.hidden_size)),
      norm_(loader.Vector(
          config.BodyPrefix() + "per_layer_projection_norm.weight", size_)) {}

void LayerInputs::Run(kernels::Ops& ops, const kernels::Batch& batch,
                      Rows embedded) const {
  const Rows inputs = inputs_.First(embedded.rows);
  const Rows projected = projected_.First(embedded.rows);
  embeddings_.Run(ops, batch, inputs);
  ops.rowwise().Scale(inputs, EmbeddingScale(size_, inputs.dtype));
  ops.MatMul(embedded, *projection_, nullptr, projected);
  ops.rowwise().AddNormed(CutInto(projected, size_), norm_, eps_,
                          1 / std::numbers::sqrt2_v<float>,
                          CutInto(inputs, size_));
}

}  // namespace baton
