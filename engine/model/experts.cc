// The feed-forward block as a mixture of experts.
#include <fmt/core.h>

#include <vector>

#include "engine/model/blocks.h"
#include "engine/model/workload.h"

namespace baton {
namespace {

using kernels::HostExpert;
using kernels::HostMatrix;
using kernels::Rows;

// Part `index` of `parts` equal runs of rows.
HostMatrix PartOf(HostMatrix whole, int32_t index, int32_t parts) {
  whole.rows /= parts;
  whole.data = static_cast<const std::byte*>(whole.data) +
               SizeOf(whole.dtype) * index * whole.rows * whole.cols;
  return whole;
}

// Two tensors for all the experts, as transformers holds them in memory.
std::vector<HostExpert> FindFusedExperts(const kernels::ExpertShape& shape,
                                         const std::string& prefix,
                                         ModelLoader& loader) {
  const int32_t count = shape.experts;
  const HostMatrix gate_up =
      loader.Tensor(prefix + "gate_up_proj",
                    {count, int64_t{2} * shape.intermediate, shape.hidden});
  const HostMatrix down = loader.Tensor(
      prefix + "down_proj", {count, shape.hidden, shape.intermediate});
  std::vector<HostExpert> experts(count);
  for (int32_t i = 0; i < count; ++i) {
    experts[i] = {PartOf(gate_up, 2 * i, 2 * count),
                  PartOf(gate_up, 2 * i + 1, 2 * count),
                  PartOf(down, i, count)};
  }
  return experts;
}

std::vector<HostExpert> FindExperts(const kernels::ExpertShape& shape,
                                    const std::string& prefix,
                                    ModelLoader& loader) {
  if (loader.Has(prefix + "gate_up_proj"))
    return FindFusedExperts(shape, prefix, loader);
  const bool numbered = loader.Has(prefix + "0.w1.weight");  // MiniMax's names.
  std::vector<HostExpert> experts(shape.experts);
  for (int32_t i = 0; i < shape.experts; ++i) {
    const auto find = [&](const char* name, int32_t rows, int32_t cols) {
      return loader.Tensor(fmt::format("{}{}.{}.weight", prefix, i, name),
                           {rows, cols});
    };
    experts[i] = {
        find(numbered ? "w1" : "gate_proj", shape.intermediate, shape.hidden),
        find(numbered ? "w3" : "up_proj", shape.intermediate, shape.hidden),
        find(numbered ? "w2" : "down_proj", shape.hidden, shape.intermediate)};
  }
  return experts;
}

class Experts final : public FeedForwardBlock {
 public:
  Experts(const ModelConfig& config, const std::string& prefix,
          ModelLoader& loader)
      : shape_(ExpertShapeOf(config, loader.dtype())),
        routing_(RoutingOf(config)),
        router_(loader.Matrix(prefix + "gate.weight", shape_.experts,
                              shape_.hidden)),
        logits_(loader.Activations("router", shape_.experts,
                                   kernels::DType::kFloat32)) {
    if (config.experts.sigmoid) {
      const std::string bias = "e_score_correction_bias";
      routing_.bias = loader.ExactVector(
          prefix + (loader.Has(prefix + bias) ? bias : "gate." + bias),
          shape_.experts);
    }
    const std::vector<HostExpert> stored =
        FindExperts(shape_, prefix + "experts.", loader);
    if (DeviceArena* arena = loader.arena())
      weights_ = arena->Experts(shape_, stored);

    const int32_t rows = loader.limits().rows;
    const size_t pairs = static_cast<size_t>(rows) * shape_.top_k;
    mix_ = {.routes = {static_cast<int32_t*>(
                           loader.Workspace("routes", pairs * sizeof(int32_t))),
                       static_cast<float*>(loader.Workspace(
                           "route weights", pairs * sizeof(float)))},
            .gating = config.gating,
            .workspace = loader.Workspace("experts",
                                          ExpertWorkspaceBytes(shape_, rows))};
    LoadSharedExperts(config, prefix + "shared_experts.", loader);
  }

  void Run(kernels::Ops& ops, const kernels::Batch& batch, Rows x,
           Rows out) const override {
    const Rows logits = logits_.First(x.rows);
    ops.MatMul(x, *router_, nullptr, logits);
    ops.experts().Route(logits, batch.row_seats, shape_.top_k, routing_,
                        mix_.routes);
    kernels::MixArgs mix = mix_;
    mix.x = x;
    mix.out = out;
    if (shared_) {
      mix.shared = mix_.shared.First(x.rows);
      shared_->Run(ops, batch, x, mix.shared);
    }
    ops.experts().MixExperts(*weights_, mix);
  }

 private:
  void LoadSharedExperts(const ModelConfig& config, const std::string& prefix,
                         ModelLoader& loader) {
    if (config.experts.shared_width > 0) {
      shared_ =
          LoadGatedMlp(config, prefix, config.experts.shared_width, loader);
      mix_.shared = loader.Activations("shared experts", config.hidden_size);
      return;
    }
    // For none, transformers saves tensors with no elements.
    for (const char* name :
         {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}) {
      const TensorMap& tensors = loader.checkpoint().tensors();
      const auto found = tensors.find(prefix + name);
      if (found != tensors.end() && found->second.bytes.empty())
        loader.Ignore(found->first);
    }
  }

  const kernels::ExpertShape shape_;
  kernels::Routing routing_;
  const kernels::Matrix* const router_;
  const Rows logits_;
  const kernels::ExpertWeights* weights_ = nullptr;
  std::unique_ptr<FeedForwardBlock> shared_;
  kernels::MixArgs mix_;
};

}  // namespace

std::unique_ptr<FeedForwardBlock> LoadExperts(const ModelConfig& config,
                                              const std::string& prefix,
                                              ModelLoader& loader) {
  return std::make_unique<Experts>(config, prefix, loader);
}

}  // namespace baton
