#include "engine/model/routed_experts.h"

#include <fmt/core.h>

#include <vector>

namespace baton {
namespace {

using kernels::ExpertShape;
using kernels::Rows;

// Two tensors for all the experts, as transformers holds them in memory.
std::vector<StoredExpert> FindFusedExperts(const ExpertShape& shape,
                                           const std::string& prefix,
                                           ModelLoader& loader) {
  const int32_t width = shape.intermediate;
  const std::vector<Weights> gate_up = loader.FindMatrices(
      prefix + "gate_up_proj", shape.experts, int64_t{2} * width, shape.hidden);
  const std::vector<Weights> down = loader.FindMatrices(
      prefix + "down_proj", shape.experts, shape.hidden, width);
  std::vector<StoredExpert> experts(shape.experts);
  for (int32_t i = 0; i < shape.experts; ++i) {
    experts[i] = {gate_up[i].Part({0, width}), gate_up[i].Part({width, width}),
                  down[i]};
  }
  return experts;
}

std::vector<StoredExpert> FindExperts(const ExpertShape& shape,
                                      const std::string& prefix,
                                      ModelLoader& loader) {
  if (loader.HasMatrix(prefix + "gate_up_proj"))
    return FindFusedExperts(shape, prefix, loader);
  // MiniMax's names.
  const bool numbered = loader.HasMatrix(prefix + "0.w1.weight");
  std::vector<StoredExpert> experts(shape.experts);
  for (int32_t i = 0; i < shape.experts; ++i) {
    const auto find = [&](const char* name, int32_t rows, int32_t cols) {
      return loader.FindMatrix(fmt::format("{}{}.{}.weight", prefix, i, name),
                               rows, cols);
    };
    experts[i] = {
        find(numbered ? "w1" : "gate_proj", shape.intermediate, shape.hidden),
        find(numbered ? "w3" : "up_proj", shape.intermediate, shape.hidden),
        find(numbered ? "w2" : "down_proj", shape.hidden, shape.intermediate)};
  }
  return experts;
}

}  // namespace

RoutedExperts::RoutedExperts(const ExpertShape& shape,
                             const kernels::Gating& gating,
                             const std::string& prefix, ModelLoader& loader)
    : shape_(shape) {
  const std::vector<StoredExpert> all = FindExperts(shape, prefix, loader);
  const auto first = all.begin() + shape.held.first;
  weights_ = loader.Load({first, first + shape.held_count()}, shape_);

  const int32_t rows = loader.limits().rows;
  const size_t pairs = static_cast<size_t>(rows) * shape.top_k;
  mix_ = {.routes = {static_cast<int32_t*>(
                         loader.Workspace("routes", pairs * sizeof(int32_t))),
                     static_cast<float*>(loader.Workspace(
                         "route weights", pairs * sizeof(float)))},
          .gating = gating,
          .workspace =
              loader.Workspace("experts", ExpertWorkspaceBytes(shape_, rows))};
}

void RoutedExperts::Route(kernels::Ops& ops, const kernels::Batch& batch,
                          Rows logits, const kernels::Routing& routing) const {
  ops.experts().Route(logits, batch.row_seats, shape_.top_k, routing,
                      mix_.routes);
}

void RoutedExperts::Mix(kernels::Ops& ops, Rows x, Rows shared,
                        Rows out) const {
  kernels::MixArgs mix = mix_;
  mix.x = x;
  mix.shared = shared;
  mix.out = out;
  ops.experts().MixExperts(*weights_, mix);
}

}  // namespace baton
