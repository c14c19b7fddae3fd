#include "engine/model/routed_experts.h"

#include <fmt/core.h>

#include <algorithm>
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
  const bool numbered = loader.HasAnyUnder(prefix)
                            ? loader.HasMatrix(prefix + "0.w1.weight")
                            : prefix.ends_with("block_sparse_moe.experts.");
  std::vector<StoredExpert> experts(shape.experts);
  // Every rank checks all of a checkpoint, but a plan has none to check.
  const kernels::Range sought = loader.checkpoint().tensors().empty()
                                    ? loader.shard().Experts(shape.experts)
                                    : kernels::Range{0, shape.experts};
  for (int32_t i = sought.first; i < sought.first + sought.count; ++i) {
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

kernels::Routes RoomForRoutes(const std::string& use, int64_t pairs,
                              ModelLoader& loader) {
  return {static_cast<int32_t*>(loader.Workspace(use, pairs * sizeof(int32_t))),
          static_cast<float*>(
              loader.Workspace(use + "' weights", pairs * sizeof(float)))};
}

}  // namespace

RoutedExperts::RoutedExperts(const ExpertShape& shape,
                             const kernels::Gating& gating,
                             const std::string& prefix, ModelLoader& loader)
    : shape_(shape) {
  const std::vector<StoredExpert> all = FindExperts(shape, prefix, loader);
  shape_.held = loader.shard().Experts(shape.experts);
  const auto first = all.begin() + shape_.held.first;
  weights_ = loader.Load({first, first + shape_.held.count}, shape_);

  const int32_t rows = loader.limits().rows;
  mix_ = {
      .routes = RoomForRoutes("routes", int64_t{rows} * shape.top_k, loader),
      .gating = gating,
      .workspace =
          loader.Workspace("experts", ExpertWorkspaceBytes(shape_, rows))};
  if (loader.shard().parallelism.data_parallel) PrepareTraffic(loader);
}

void RoutedExperts::PrepareTraffic(ModelLoader& loader) {
  ranks_ = loader.communicator();
  most_rows_ = loader.limits().rows;
  const int32_t rows = most_rows_ * loader.shard().parallelism.ranks;
  traffic_ = {.top_k = shape_.top_k,
              .held = shape_.held.count,
              .routes = mix_.routes,
              .received = RoomForRoutes("received routes",
                                        int64_t{rows} * shape_.top_k, loader)};
  const int64_t stride = DeviceArena::StrideOf(shape_.hidden);
  received_ = {
      loader.Workspace("received rows", SizeOf(shape_.dtype) * rows * stride),
      shape_.dtype, rows, shape_.hidden, stride};
}

void RoutedExperts::Route(kernels::Ops& ops, const kernels::Batch& batch,
                          Rows logits, const kernels::Routing& routing) const {
  ops.experts().Route(logits, batch.row_seats, shape_.top_k, routing,
                      mix_.routes);
}

void RoutedExperts::Mix(kernels::Ops& ops, Rows x, Rows shared,
                        Rows out) const {
  if (ranks_ != nullptr) return MixForAllRanks(ops, x, shared, out);
  kernels::MixArgs mix = mix_;
  mix.x = x;
  mix.shared = shared;
  mix.out = out;
  ops.experts().MixExperts(*weights_, mix);
}

// Every row might choose this rank's experts alone. So that the workspace need
// not grow with the ranks, the largest steps are mixed in slices.
void RoutedExperts::MixForAllRanks(kernels::Ops& ops, Rows x, Rows shared,
                                   Rows out) const {
  const Rows received = received_.First(x.rows * ranks_->size());
  ranks_->Dispatch(traffic_, x, received);
  for (int32_t first = 0; first < received.rows; first += most_rows_) {
    const int64_t pair = int64_t{first} * shape_.top_k;
    kernels::MixArgs mix = mix_;
    mix.x = received.First(std::min(most_rows_, received.rows - first));
    mix.x.data = static_cast<std::byte*>(received.data) +
                 first * received.stride * SizeOf(received.dtype);
    mix.out = mix.x;
    mix.routes = {traffic_.received.experts + pair,
                  traffic_.received.weights + pair};
    ops.experts().MixExperts(*weights_, mix);
  }
  ranks_->Combine(traffic_, received, shared, out);
}

}  // namespace baton
