// Attention's tiles in shared memory, and its two products over them: by
// warpgroup on sm_90a and by warp elsewhere. Either way a warp holds 16 queries
// and its results are a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_ATTENTION_TILE_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_TILE_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/wgmma.cuh"
#endif

namespace baton::kernels::cuda {

// A tile of kRows is cut into panels of 64 columns, as PanelDescriptor wants.
template <int kRows>
__device__ inline uint32_t TileOffset(unsigned row, unsigned chunk) {
  return (chunk / 8 * kRows + row) * 128 + (chunk % 8 ^ row % 8) * kChunkBytes;
}

template <int kHeadDim>
struct AttentionTile {
  static constexpr int kDim = kHeadDim;
  static constexpr int kParts = PartsOfHead(kDim);
  static constexpr int kValueDim = kDim / kParts;
  static constexpr int kValueChunks = kValueDim / kChunk;
  static constexpr int kKeys = KeysPerTile(kDim);
  static constexpr int kInterleave = 1;
  static constexpr int kThreads = kItemQueries / 16 * kWarpSize;
  static constexpr int kChunksPerRow = kDim / kChunk;
  static constexpr int kQueryBytes = kItemQueries * kDim * sizeof(BFloat16);
  static constexpr int kKeyBytes = kKeys * kDim * sizeof(BFloat16);
  // Keys, then one part's values.
  static constexpr int kStageBytes = kKeyBytes + kKeyBytes / kParts;

  // One thread's share of each.
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];
  using Values = float[kValueDim / 2];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ static void PublishCopies() { PublishToWarpgroupMma(); }

  __device__ static void StartScores(Scores& scores, uint32_t queries,
                                     uint32_t keys) {
    const uint64_t a = PanelDescriptor(queries);
    const uint64_t b = PanelDescriptor(keys);
    BeginWarpgroupMma();
#pragma unroll
    for (int chunk = 0; chunk < kChunksPerRow; chunk += 2) {
      WarpgroupMma(scores, a + TileOffset<kItemQueries>(0, chunk) / kChunkBytes,
                   b + TileOffset<kKeys>(0, chunk) / kChunkBytes, chunk > 0);
    }
    CommitWarpgroupMma();
  }

  __device__ static void FinishScores(Scores& scores) {
    AwaitWarpgroupMma();
    Pin(scores);
  }

  __device__ static void AddValues(Values& sums, Weights& weights,
                                   uint32_t values) {
    const uint64_t b = PanelDescriptor(values);
    Pin(sums);
    Pin(weights);
    BeginWarpgroupMma();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int chunk = 0; chunk < kValueChunks; chunk += 8) {
        WarpgroupMmaFromRegisters(
            &sums[chunk * 4], &weights[key / 4],
            b + TileOffset<kKeys>(key, chunk) / kChunkBytes);
      }
    }
    CommitWarpgroupMma();
    AwaitWarpgroupMma();
    Pin(sums);
  }
#else
  __device__ static void PublishCopies() {}

  __device__ static void StartScores(Scores& scores, uint32_t queries,
                                     uint32_t keys) {
    const int lane = threadIdx.x % kWarpSize;
    const int query = threadIdx.x / kWarpSize * 16 + lane % 16;
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunksPerRow; chunk += 2) {
      uint32_t a[4];
      LoadMatrices(
          a, queries + TileOffset<kItemQueries>(query, chunk + lane / 16));
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        LoadMatrices(b, keys + TileOffset<kKeys>(key + lane / 16 * 8 + lane % 8,
                                                 chunk + lane / 8 % 2));
        WarpMma(&scores[key / 2], a, &b[0]);
        WarpMma(&scores[key / 2 + 4], a, &b[2]);
      }
    }
  }

  __device__ static void FinishScores(Scores&) {}

  __device__ static void AddValues(Values& sums, Weights& weights,
                                   uint32_t values) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const uint32_t* w = &weights[key / 4];
      const uint32_t a[4] = {w[0], w[1], w[2], w[3]};
#pragma unroll
      for (int chunk = 0; chunk < kValueChunks; chunk += 2) {
        uint32_t b[4];
        LoadMatricesTransposed(
            b, values + TileOffset<kKeys>(key + lane % 16, chunk + lane / 16));
        WarpMma(&sums[chunk * 4], a, &b[0]);
        WarpMma(&sums[chunk * 4 + 4], a, &b[2]);
      }
    }
  }
#endif
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_TILE_CUH_
