// What a Gemma layer does besides attention and its dense MLP: it norms their
// outputs, may add experts and an input of its own, and scales the stream.
#include <cmath>
#include <optional>
#include <vector>

#include "engine/model/decoder_layer.h"
#include "engine/model/gemma_inputs.h"
#include "engine/model/routed_experts.h"
#include "engine/model/workload.h"
#include "kernels/rowwise_ops.h"

namespace baton {
namespace {

using kernels::Rows;

// As ModelLoader::Vector, but on the host, and times `factor`.
std::vector<float> HostVector(const std::string& name, int32_t size,
                              float factor, ModelLoader& loader) {
  const kernels::HostMatrix stored = loader.Tensor(name, {size});
  std::vector<float> values(size);
  if (stored.data == nullptr) return values;
  kernels::Convert(stored.data, stored.dtype, values.data(),
                   kernels::DType::kFloat32, size);
  for (float& value : values) value = RoundedTo(loader.dtype(), value) * factor;
  return values;
}

// They run beside the dense MLP, and each of the two has an output norm.
class SideExperts {
 public:
  SideExperts(const ModelConfig& config, const std::string& prefix,
              ModelLoader& loader)
      : eps_(config.norm_eps),
        routing_(RoutingOf(config)),
        routed_(ExpertShapeOf(config, loader.dtype()), config.gating,
                prefix + "experts.", loader),
        router_(loader.Matrix(prefix + "router.proj.weight",
                              config.experts.count, config.hidden_size)),
        dense_norm_(config, prefix + "post_feedforward_layernorm_1", loader),
        input_norm_(config, prefix + "pre_feedforward_layernorm_2", loader),
        output_norm_(config, prefix + "post_feedforward_layernorm_2", loader),
        logits_(loader.Activations("router", config.experts.count,
                                   kernels::DType::kFloat32)),
        work_(loader.Activations("side experts", config.hidden_size)),
        sum_(loader) {
    routing_.expert_scales =
        loader.Vector(prefix + "router.per_expert_scale", config.experts.count);
    const std::vector<float> scales = HostVector(
        prefix + "router.scale", config.hidden_size,
        1 / std::sqrt(static_cast<float>(config.hidden_size)), loader);
    if (DeviceArena* arena = loader.arena())
      router_norm_ = arena->Floats(scales);
  }

  // Joins their output to the MLP's, `dense`.
  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows residual,
           Rows dense) const {
    const Rows work = work_.First(residual.rows);
    const Rows logits = logits_.First(residual.rows);
    ops.AddRmsNorm({}, residual, router_norm_, eps_, work);
    ops.MatMul(work, *router_, nullptr, logits);
    routed_.Route(ops, batch, logits, routing_);
    input_norm_.Run(ops, residual, work);
    routed_.Mix(ops, work, {}, work);
    sum_.Run(work);
    dense_norm_.Run(ops, dense, dense);
    output_norm_.RunAndAdd(ops, work, dense);
  }

 private:
  const float eps_;
  kernels::Routing routing_;
  const RoutedExperts routed_;
  const kernels::Matrix* const router_;
  const float* router_norm_ = nullptr;
  const RmsNorm dense_norm_;
  const RmsNorm input_norm_;
  const RmsNorm output_norm_;
  const Rows logits_;
  const Rows work_;
  const RankSum sum_;
};

// Adds the layer's share of LayerInputs, gated by the stream.
class InputGate {
 public:
  InputGate(const ModelConfig& config, const GemmaConfig& gemma,
            const LayerPlace& place, ModelLoader& loader)
      : inputs_(LayerInputs::Results(config, gemma, loader)),
        gated_(loader.Activations("gated input", gemma.layer_input_size)),
        first_col_(place.index * gated_.cols),
        gate_(loader.Matrix(place.prefix + "per_layer_input_gate.weight",
                            gated_.cols, config.hidden_size)),
        projection_(loader.Matrix(place.prefix + "per_layer_projection.weight",
                                  config.hidden_size, gated_.cols)),
        norm_(config, place.prefix + "post_per_layer_input_norm", loader) {}

  void Run(kernels::Ops& ops, Rows residual, Rows spare, float factor) const {
    const Rows gated = gated_.First(residual.rows);
    ops.MatMul(residual, *gate_, nullptr, gated);
    ops.rowwise().GeluGate(
        gated, inputs_.First(gated.rows).Columns(first_col_, gated.cols));
    ops.MatMul(gated, *projection_, nullptr, spare);
    norm_.RunAndAdd(ops, spare, residual, factor);
  }

 private:
  const Rows inputs_;
  const Rows gated_;
  const int32_t first_col_;
  const kernels::Matrix* const gate_;
  const kernels::Matrix* const projection_;
  const RmsNorm norm_;
};

class GemmaOutputs final : public OutputBlock {
 public:
  GemmaOutputs(const ModelConfig& config, const GemmaConfig& gemma,
               const LayerPlace& place, ModelLoader& loader)
      : attention_norm_(config, place.prefix + "post_attention_layernorm",
                        loader),
        mlp_norm_(config, place.prefix + "post_feedforward_layernorm", loader),
        scalar_(HostVector(place.prefix + "layer_scalar", 1, 1, loader)[0]) {
    if (config.KindOf(place.index).has_experts)
      experts_.emplace(config, place.prefix, loader);
    if (gemma.layer_input_size > 0)
      input_.emplace(config, gemma, place, loader);
  }

  void AfterAttention(kernels::Ops& ops, Rows delta) const override {
    attention_norm_.Run(ops, delta, delta);
  }

  void AfterFeedForward(kernels::Ops& ops, const kernels::Batch& batch,
                        Rows delta, Rows residual) const override {
    if (experts_) experts_->Run(ops, batch, residual, delta);
    mlp_norm_.RunAndAdd(ops, delta, residual, input_ ? 1 : scalar_);
    if (input_) input_->Run(ops, residual, delta, scalar_);
  }

 private:
  const RmsNorm attention_norm_;
  const RmsNorm mlp_norm_;
  const float scalar_;
  std::optional<SideExperts> experts_;
  std::optional<InputGate> input_;
};

}  // namespace

std::unique_ptr<OutputBlock> LoadGemmaOutputs(const ModelConfig& config,
                                              const GemmaConfig& gemma,
                                              const LayerPlace& place,
                                              ModelLoader& loader) {
  return std::make_unique<GemmaOutputs>(config, gemma, place, loader);
}

}  // namespace baton
