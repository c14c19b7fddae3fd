#include "kernels/cuda/experts/mix.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "kernels/cuda/experts/kernels.h"

namespace baton::kernels::cuda {
namespace {

struct Workspace {
  ExpertPlan plan;
  PackedSlots inputs;
  Rows gated_rows;  // For quantised weights, before they are packed.
  PackedSlots gated;
  Rows results;  // Where the inputs were.
};

// Stays within ExpertWorkspaceBytes.
Workspace Divide(const CudaExpertWeights& weights, int32_t rows, void* memory) {
  const ExpertShape& shape = weights.shape();
  const int32_t pairs = rows * shape.top_k;
  const int32_t busy_experts = std::min(shape.held_count(), pairs);
  const int32_t slots = (pairs + busy_experts * (kSlotAlignment - 1)) /
                        kSlotAlignment * kSlotAlignment;
  auto* next = static_cast<std::byte*>(memory);
  const auto take = [&](int32_t cols) {
    const int32_t padded =
        RoundUp(cols, weights.is_quantized() ? kStepCols : kLineCols);
    return std::exchange(next, next + SizeOf(shape.dtype) * slots * padded);
  };
  Workspace parts;
  parts.results = {memory, shape.dtype, slots, shape.hidden, shape.hidden};
  if (weights.is_quantized()) {
    const auto& [gate_up, down] = weights.quantized();
    const bool few = pairs <= shape.experts * kNarrowTileSlots / 2;
    parts.plan.tile_slots =
        few || rows <= kNarrowTileSlots ? kNarrowTileSlots : kWideTileSlots;
    parts.inputs = SlotsFor(gate_up, slots, take(shape.hidden));
    parts.gated_rows = {take(shape.intermediate), shape.dtype, slots,
                        shape.intermediate, shape.intermediate};
    parts.gated = SlotsFor(down, slots, take(shape.intermediate));
  } else {
    parts.plan.tile_slots = TileSlotsFor(rows);
    parts.inputs = {take(shape.hidden), slots};
    parts.gated = {take(shape.intermediate), slots};
  }
  parts.plan.tiles = reinterpret_cast<ExpertTile*>(next);
  parts.plan.slot_of_pair = reinterpret_cast<int32_t*>(
      parts.plan.tiles + busy_experts + pairs / parts.plan.tile_slots);
  parts.plan.tile_count = parts.plan.slot_of_pair + pairs;
  return parts;
}

// These take the inputs to the results.
cudaError_t Multiply(const Queue& queue,
                     const Projections<PackedWeights>& weights,
                     const Gating& gating, const Workspace& parts) {
  const cudaError_t status =
      LaunchExpertProduct(queue, {.plan = parts.plan,
                                  .weights = weights.gate_up,
                                  .inputs = parts.inputs,
                                  .gating = gating,
                                  .gated = parts.gated});
  if (status != cudaSuccess) return status;
  return LaunchExpertProduct(queue, {.plan = parts.plan,
                                     .weights = weights.down,
                                     .inputs = parts.gated,
                                     .results = parts.results});
}

cudaError_t Multiply(const Queue& queue,
                     const Projections<QuantizedWeights>& weights,
                     const Gating& gating, const Workspace& parts) {
  const auto multiply = weights.down.block_scaled ? LaunchBlockScaledProduct
                                                  : LaunchQuantizedProduct;
  // Other inputs are quantised or padded, which takes a whole step of a row.
  const bool direct = IsFourBit(weights.down.encoding) &&
                      !weights.down.block_scaled &&
                      parts.gated_rows.cols % kStepCols == 0;
  cudaError_t status = multiply(queue,
                                {.weights = weights.gate_up,
                                 .inputs = parts.inputs,
                                 .out = parts.gated_rows,
                                 .gating = gating,
                                 .gated = direct ? parts.gated : PackedSlots{}},
                                parts.plan);
  if (status == cudaSuccess && !direct) {
    status = LaunchPackInputs(queue, parts.gated_rows, parts.plan,
                              /*dense=*/false, parts.gated);
  }
  if (status != cudaSuccess) return status;
  return multiply(queue, {weights.down, parts.gated, parts.results},
                  parts.plan);
}

}  // namespace

cudaError_t QueueMix(const Queue& queue, const CudaExpertWeights& weights,
                     const MixArgs& args) {
  const Workspace parts = Divide(weights, args.x.rows, args.workspace);
  cudaError_t status =
      LaunchDispatch(queue, weights.shape(), args.x, args.routes.experts,
                     parts.plan, parts.inputs);
  if (status != cudaSuccess) return status;
  status = weights.is_quantized()
               ? Multiply(queue, weights.quantized(), args.gating, parts)
               : Multiply(queue, weights.plain(), args.gating, parts);
  if (status != cudaSuccess) return status;
  return LaunchCombine(queue, args, weights.shape().top_k,
                       parts.plan.slot_of_pair, parts.results);
}

}  // namespace baton::kernels::cuda
