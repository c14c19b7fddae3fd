// The grouped product for bfloat16 weights, with one block on each
// multiprocessor. A stage is a panel's lines and then a tile's.
//
// Weights take the tensor cores' fixed side, and slots the side whose width can
// vary, so an expert with few rows wastes little. No sum is ever divided, so
// neither the tile's width nor a slot's place in it changes a bit.
#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/experts/multiply_step.cuh"
#include "kernels/cuda/experts/pipeline.cuh"

namespace baton::kernels::cuda {
namespace {

// The rest of a stage keeps old values, which reach no stored output.
__device__ void CopyItem(const ExpertProduct& product, const Item& item,
                         Ring& ring) {
  const PackedWeights& weights = product.weights;
  const std::byte* panel =
      weights.data + item.expert * weights.expert_bytes() +
      int64_t{item.panel} * weights.steps * kPanelStepBytes;
  for (int step = 0; step < weights.steps; ++step, ring.Advance()) {
    FillStage(ring, {{ring.current(), panel + step * kPanelStepBytes,
                      kPanelStepBytes},
                     {ring.current() + kPanelStepBytes,
                      product.inputs.Step(step) + item.first_slot * kLineBytes,
                      item.slots * kLineBytes}});
  }
}

template <int kSlots>
__device__ void StoreGated(const ExpertProduct& product, const Item& item,
                           const TileSums& sums) {
  const int lane = threadIdx.x % kWarpSize;
  std::byte* to =
      product.gated.Step(item.panel) + lane % 4 * sizeof(uint32_t) +
      OffsetInLines(item.first_slot + lane / 4, threadIdx.x / kWarpSize);
#pragma unroll
  for (int slot = 0; slot < kSlots; slot += 8) {
    const float* four = &sums[slot / 2];
    const uint32_t pair = Transposed(
        PackPair(Gate(product.gating, Rounded(four[0]), Rounded(four[2])),
                 Gate(product.gating, Rounded(four[1]), Rounded(four[3]))));
    if (slot + lane / 4 < item.slots) {
      *reinterpret_cast<uint32_t*>(to + slot * kLineBytes) = pair;
    }
  }
}

template <int kSlots>
__device__ void StoreResults(const ExpertProduct& product, const Item& item,
                             const TileSums& sums) {
  const int lane = threadIdx.x % kWarpSize;
  const int col =
      item.panel * kPanelLines + threadIdx.x / kWarpSize * 16 + lane % 4 * 4;
  const int slots = col < product.results.cols ? item.slots : 0;
  BFloat16* to = RowOf(product.results, item.first_slot + lane / 4) + col;
#pragma unroll
  for (int slot = 0; slot < kSlots; slot += 8) {
    const float* four = &sums[slot / 2];
    const uint2 bits = {Transposed(PackPair(four[0], four[1])),
                        Transposed(PackPair(four[2], four[3]))};
    if (slot + lane / 4 < slots) *reinterpret_cast<uint2*>(to) = bits;
    to += 8 * product.results.stride;
  }
}

// Uses the narrowest tile that holds the item's slots.
template <bool kGated, int kSlots = kSlotGranule>
__device__ __forceinline__ void MultiplyItem(const ExpertProduct& product,
                                             const Item& item, Ring& ring) {
  if constexpr (kSlots < kMaxTileSlots) {
    if (item.slots > kSlots) {
      return MultiplyItem<kGated, kSlots + kSlotGranule>(product, item, ring);
    }
  }
  TileSums sums = {};
#pragma unroll 1
  for (int step = 0; step < product.weights.steps; ++step, ring.Advance()) {
    AwaitPhase(ring.full(), ring.parity);
    __syncwarp();
    MultiplyStep<kSlots>(sums, ring.current(),
                         ring.current() + kPanelStepBytes);
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) Arrive(ring.free());
  }
  if constexpr (kGated) {
    StoreGated<kSlots>(product, item, sums);
  } else {
    StoreResults<kSlots>(product, item, sums);
  }
}

template <bool kGated>
__global__ void __launch_bounds__(kPipelineThreads, 1)
    ExpertProductKernel(const __grid_constant__ ExpertProduct product,
                        int stage_bytes, int stages) {
  RunPipeline(
      product.plan, product.weights.panels, stage_bytes, stages,
      [&](const Item& item, Ring& ring) {
        MultiplyItem<kGated>(product, item, ring);
      },
      [&](const Item& item, Ring& ring) { CopyItem(product, item, ring); });
}

}  // namespace

int32_t TileSlotsFor(int32_t rows) {
  return std::min(RoundUp(rows, kSlotGranule), kMaxTileSlots);
}

cudaError_t LaunchExpertProduct(const Queue& queue,
                                const ExpertProduct& product) {
  const Grid grid = PipelineGrid(queue, 1);
  const int stage_bytes =
      kPanelStepBytes + product.plan.tile_slots * kLineBytes;
  const int stages = StagesIn(grid, stage_bytes);
  return product.weights.gated ? Launch<ExpertProductKernel<true>>(
                                     queue, grid, product, stage_bytes, stages)
                               : Launch<ExpertProductKernel<false>>(
                                     queue, grid, product, stage_bytes, stages);
}

}  // namespace baton::kernels::cuda
