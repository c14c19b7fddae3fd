// One step of an expert product: 64 lines of weights by up to 256 slots, on a
// group of four warps. Each warp holds its 16 lines' sums as a row of WarpMma
// results.
#ifndef BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_
#define BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_

#include <cstdint>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda {

inline constexpr int kMaxTileSlots = 256;
// A step takes a multiple of this many slots.
inline constexpr int kSlotGranule = 32;
using TileSums = float[kMaxTileSlots / 2];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// `weights` is the address of the whole panel's lines.
template <int kSlots>
__device__ inline void MultiplyStep(TileSums& sums, uint32_t weights,
                                    uint32_t inputs) {
  const uint32_t own =
      weights + threadIdx.x / (4 * kWarpSize) * 64 * kLineBytes;
  auto& used = reinterpret_cast<float(&)[kSlots / 2]>(sums);
  Pin(used);
  BeginWarpgroupMma();
#pragma unroll
  for (int offset = 0; offset < kLineBytes; offset += 2 * kChunkBytes) {
    WarpgroupMma(used, PanelDescriptor(own + offset),
                 PanelDescriptor(inputs + offset), /*add=*/true);
  }
  CommitWarpgroupMma();
  AwaitWarpgroupMma();
  Pin(used);
}

#else

template <int kSlots>
__device__ inline void MultiplyStep(TileSums& sums, uint32_t weights,
                                    uint32_t inputs) {
  const int lane = threadIdx.x % kWarpSize;
  const int line = threadIdx.x / kWarpSize * 16 + lane % 16;
  // Four chunks make two tensor-core steps.
#pragma unroll 1
  for (int chunk = 0; chunk < kLineChunks; chunk += 4) {
    uint32_t first[4];
    uint32_t second[4];
    LoadMatrices(first, weights + OffsetInLines(line, chunk + lane / 16));
    LoadMatrices(second, weights + OffsetInLines(line, chunk + 2 + lane / 16));
    const uint32_t own = inputs + OffsetInLines(lane % 8, chunk + lane / 8);
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 8) {
      uint32_t values[4];
      LoadMatrices(values, own + slot * kLineBytes);
      WarpMma(&sums[slot / 2], first, &values[0]);
      WarpMma(&sums[slot / 2], second, &values[2]);
    }
  }
  FinishSharedLoads();
}

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_
