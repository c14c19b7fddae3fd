// The grouped product of ../experts/product.cu, for quantised weights. Narrow
// tiles leave room for two blocks on a multiprocessor, whose warps hide each
// other's unpacking.
#include <algorithm>

#include "kernels/cuda/experts/pipeline.cuh"
#include "kernels/cuda/quantized/item_results.cuh"
#include "kernels/cuda/quantized/steps.cuh"

namespace baton::kernels::cuda {
namespace {

// A stage holds a tile's lines, a panel's step, and in FP8 the tile's scales.
template <Encoding kWeightEncoding, int kSlotCount>
struct Tile {
  static constexpr Encoding kEncoding = kWeightEncoding;
  static constexpr bool kFp8 = kEncoding == Encoding::kFp8;
  static constexpr int kSlots = kSlotCount;
  static constexpr int kBlocks = kSlots == kNarrowTileSlots ? 2 : 1;

  static constexpr int kLinesBytes = kSlots * kLineBytes;
  static constexpr int kWeightsAt = kFp8 ? kLinesBytes : 2 * kLinesBytes;
  static constexpr int kWeightBytes = kFp8 ? kFp8StepBytes : kFourBitStepBytes;
  static constexpr int kScalesAt = kWeightsAt + kWeightBytes;
  static constexpr int kStageBytes =
      RoundUp(kScalesAt + (kFp8 ? kSlots * 4 : 0), kStageAlignment);
};

// The rest of a stage keeps old values, which reach no stored output.
template <typename Tile>
__device__ void CopyItem(const QuantizedProduct& product, const Item& item,
                         Ring& ring) {
  const PackedSlots& inputs = product.inputs;
  const std::byte* weights = product.weights.Step(item.expert, item.panel, 0);
  const int skipped = item.first_slot * kLineBytes;
  const int line_bytes = item.slots * kLineBytes;
  for (int step = 0; step < product.weights.steps; ++step, ring.Advance()) {
    const uint32_t stage = ring.current();
    const Piece of_weights = {stage + Tile::kWeightsAt,
                              weights + step * Tile::kWeightBytes,
                              Tile::kWeightBytes};
    if constexpr (Tile::kFp8) {
      FillStage(ring, {of_weights,
                       {stage, inputs.Step(step) + skipped, line_bytes},
                       {stage + Tile::kScalesAt,
                        inputs.scales + step * inputs.slots + item.first_slot,
                        RoundUp(item.slots, 4) * 4}});
    } else {
      FillStage(ring, {of_weights,
                       {stage, inputs.Step(2 * step) + skipped, line_bytes},
                       {stage + Tile::kLinesBytes,
                        inputs.Step(2 * step + 1) + skipped, line_bytes}});
    }
  }
}

// Uses the narrowest width that holds the item's slots.
template <typename Tile, int kSlots = Tile::kSlots / 4>
__device__ __forceinline__ void SumItem(const QuantizedWeights& weights,
                                        const Item& item, Ring& ring,
                                        float* sums) {
  if constexpr (kSlots < Tile::kSlots) {
    constexpr int kWider = std::min(2 * kSlots, kSlots + 32);
    if (item.slots > kSlots) {
      return SumItem<Tile, kWider>(weights, item, ring, sums);
    }
  }
  [[maybe_unused]] float parts[1][kSlots / 2] = {};
#pragma unroll 1
  for (int step = 0; step < weights.steps; ++step, ring.Advance()) {
    AwaitPhase(ring.full(), ring.parity);
    __syncwarp();
    const uint32_t stage = ring.current();
    const uint32_t lines = stage + Tile::kWeightsAt;
    if constexpr (Tile::kFp8) {
      MultiplyFp8<kSlots>(parts,
                          lines + threadIdx.x / kGroupThreads * 64 * kLineBytes,
                          0, stage);
      AddScaled<kSlots>(
          sums, parts[0],
          LoadLineScales(lines + kPanelStepBytes, threadIdx.x / kWarpSize * 16),
          stage + Tile::kScalesAt);
      FinishSharedLoads();
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) Arrive(ring.free());
    } else {
      Unpacked unpacked;
      UnpackFourBits<Tile::kEncoding>(lines, unpacked);
      MultiplyUnpacked<kSlots>(sums, unpacked, stage, Tile::kLinesBytes);
      // These steps have no time to spare for a fence.
      ArriveOnceSummed<kSlots / 2>(ring.free(), sums);
    }
  }
}

template <typename Tile>
__global__ void __launch_bounds__(kPipelineThreads, Tile::kBlocks)
    QuantizedProductKernel(const __grid_constant__ QuantizedProduct product,
                           const __grid_constant__ ExpertPlan plan,
                           bool chunked, int stages) {
  RunPipeline(
      plan, product.weights.panels, Tile::kStageBytes, stages,
      [&](const Item& item, Ring& ring) {
        const int first_line = threadIdx.x / kWarpSize * 16;
        const LineFactors factors = LoadFactors(product, item, first_line);
        float sums[Tile::kSlots / 2] = {};
        SumItem<Tile>(product.weights, item, ring, sums);
        StoreItem<Tile::kSlots>(product, chunked, item, first_line, factors,
                                sums);
      },
      [&](const Item& item, Ring& ring) {
        CopyItem<Tile>(product, item, ring);
      });
}

template <typename Tile>
cudaError_t LaunchTiles(const Queue& queue, const QuantizedProduct& product,
                        const ExpertPlan& plan) {
  const Grid grid = PipelineGrid(queue, Tile::kBlocks);
  return Launch<QuantizedProductKernel<Tile>>(
      queue, grid, product, plan, IsChunked(product.out),
      StagesIn(grid, Tile::kStageBytes));
}

template <Encoding kEncoding>
cudaError_t LaunchFor(const Queue& queue, const QuantizedProduct& product,
                      const ExpertPlan& plan) {
  return plan.tile_slots == kNarrowTileSlots
             ? LaunchTiles<Tile<kEncoding, kNarrowTileSlots>>(queue, product,
                                                              plan)
             : LaunchTiles<Tile<kEncoding, kWideTileSlots>>(queue, product,
                                                            plan);
}

}  // namespace

cudaError_t LaunchQuantizedProduct(const Queue& queue,
                                   const QuantizedProduct& product,
                                   const ExpertPlan& plan) {
  switch (product.weights.encoding) {
    case Encoding::kFp8:
      return LaunchFor<Encoding::kFp8>(queue, product, plan);
    case Encoding::kInt4:
      return LaunchFor<Encoding::kInt4>(queue, product, plan);
    case Encoding::kNvFp4:
      return LaunchFor<Encoding::kNvFp4>(queue, product, plan);
    case Encoding::kMxFp4:
      return LaunchFor<Encoding::kMxFp4>(queue, product, plan);
    default:
      return cudaErrorInvalidValue;
  }
}

}  // namespace baton::kernels::cuda
