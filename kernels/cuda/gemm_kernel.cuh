// A product that streams its weights through shared memory once.
//
// Weights take the tensor cores' 16-row side and inputs the 8-row side, so a
// small batch wastes little. No output's sum is ever divided between warps;
// the card is filled by giving each block few outputs and a deep pipeline.
#ifndef BATON_KERNELS_CUDA_GEMM_KERNEL_CUH_
#define BATON_KERNELS_CUDA_GEMM_KERNEL_CUH_

#include <cstdint>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"

namespace baton::kernels::cuda {

// A block's share of the weights and of the inputs, how many warps divide
// each, and the columns and count of its pipeline's stages.
template <int kWeights, int kInputs, int kWeightWarpCount, int kInputWarpCount,
          int kStageCols, int kStageCount>
struct GemmTile {
  static constexpr int kWeightRows = kWeights;
  static constexpr int kInputRows = kInputs;
  static constexpr int kWeightWarps = kWeightWarpCount;
  static constexpr int kCols = kStageCols;
  static constexpr int kStages = kStageCount;

  static constexpr int kWeightFragments = kWeights / kWeightWarps / 16;
  static constexpr int kInputFragments = kInputs / kInputWarpCount / 8;
  static constexpr int kMultipliers =
      kWeightWarps * kInputWarpCount * kWarpSize;
  static constexpr int kLoaders = 128;
  static constexpr int kThreads = kMultipliers + kLoaders;
  static constexpr int kRowBytes = kCols * sizeof(BFloat16);
  static constexpr int kStageBytes = (kWeights + kInputs) * kRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static_assert(kSharedBytes <= 99 * 1024, "sm_86 has no more for a block");

  // A stage holds weight rows, then input rows. The XOR spreads a column of
  // chunks over the banks.
  __device__ static uint32_t Offset(int row, int chunk) {
    return row * kRowBytes + (chunk ^ row % 8) * kChunkBytes;
  }
};

// Where a block's tile lies.
struct GemmOrigin {
  int row;
  int output;
  int steps;
  uint32_t shared;
};

// A gated tile alternates eight gate rows with the matching up rows, which
// puts both halves of an output in one thread.
__device__ inline int OutputOfTileRow(const Product& product,
                                      const GemmOrigin& origin, int row) {
  return origin.output + (product.gated ? row / 16 * 8 + row % 8 : row);
}

template <typename Tile>
__device__ void LoadGemmStages(const Product& product,
                               const GemmOrigin& origin) {
  constexpr int kChunksPerRow = Tile::kCols / kChunk;
  constexpr int kRowsPerPass = Tile::kLoaders / kChunksPerRow;
  constexpr int kWeightPasses = Tile::kWeightRows / kRowsPerPass;
  static_assert(Tile::kInputRows % kRowsPerPass == 0);
  const unsigned thread = threadIdx.x - Tile::kMultipliers;
  const int chunk = thread % kChunksPerRow;
  const int first_row = thread / kChunksPerRow;

  const BFloat16* weight_rows[kWeightPasses];
#pragma unroll
  for (int pass = 0; pass < kWeightPasses; ++pass) {
    const int row = first_row + pass * kRowsPerPass;
    const int outputs = product.out.cols;
    const int output = min(OutputOfTileRow(product, origin, row), outputs - 1);
    const bool up = product.gated && row % 16 >= 8;
    weight_rows[pass] = RowOf(product.weights, output + (up ? outputs : 0));
  }

  // Columns past the end are zeros, which leave a sum as it is.
  const auto copy = [&](int step, int tile_row, const BFloat16* from) {
    const int col = step * Tile::kCols + chunk * kChunk;
    const bool valid = col < product.x.cols;
    CopyAsync(origin.shared + step % Tile::kStages * Tile::kStageBytes +
                  Tile::Offset(tile_row, chunk),
              from + (valid ? col : 0), valid);
  };
  const auto load_weights = [&](int step) {
    if (step >= origin.steps) return;
#pragma unroll
    for (int pass = 0; pass < kWeightPasses; ++pass) {
      copy(step, first_row + pass * kRowsPerPass, weight_rows[pass]);
    }
  };
  // Rows past the end are left as they are: they reach no stored output.
  const auto load_inputs = [&](int step) {
#pragma unroll
    for (int pass = 0; pass < Tile::kInputRows / kRowsPerPass; ++pass) {
      const int row = first_row + pass * kRowsPerPass;
      if (step < origin.steps && origin.row + row < product.x.rows) {
        copy(step, Tile::kWeightRows + row, RowOf(product.x, origin.row + row));
      }
    }
    CommitCopies();
  };

  constexpr int kAhead = Tile::kStages - 1;
  for (int step = 0; step < kAhead; ++step) load_weights(step);
  AwaitEarlierKernels();
  for (int step = 0; step < kAhead; ++step) load_inputs(step);
  for (int step = 0; step < origin.steps; ++step) {
    AwaitCopies<kAhead - 1>();
    MeetAcrossRoles<Tile::kThreads>();
    load_weights(step + kAhead);
    load_inputs(step + kAhead);
  }
}

// Stores one WarpMma result, given this lane's first tile row and input row.
__device__ inline void StoreGemmSums(const Product& product,
                                     const GemmOrigin& origin, int tile_row,
                                     int first_row, const float (&sums)[4]) {
  const Rows& out = product.out;
  const auto biased = [&](float sum, int col) {
    return product.bias == nullptr ? sum : sum + product.bias[col];
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = first_row + i % 2;
    const int col = OutputOfTileRow(product, origin, tile_row + i / 2 * 8);
    if (row >= product.x.rows || col >= out.cols) continue;
    float value = biased(sums[i], col);
    if (product.gated) {
      if (i >= 2) continue;
      const float up = biased(sums[i % 2 + 2], out.cols + col);
      value = Gate(product.gating, Rounded(value), Rounded(up));
    }
    StoreElement(out, row, col, value);
  }
}

template <typename Tile>
__device__ void MultiplyGemmStages(const Product& product,
                                   const GemmOrigin& origin) {
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int weight_row =
      warp % Tile::kWeightWarps * Tile::kWeightFragments * 16;
  const int input_row = warp / Tile::kWeightWarps * Tile::kInputFragments * 8;
  float sums[Tile::kWeightFragments][Tile::kInputFragments][4] = {};
  AwaitEarlierKernels();

  for (int step = 0; step < origin.steps; ++step) {
    MeetAcrossRoles<Tile::kThreads>();
    const uint32_t stage =
        origin.shared + step % Tile::kStages * Tile::kStageBytes;
    // Four chunks make two tensor-core steps.
#pragma unroll
    for (int chunk = 0; chunk < Tile::kCols / kChunk; chunk += 4) {
      uint32_t inputs[Tile::kInputFragments][4];
#pragma unroll
      for (int x = 0; x < Tile::kInputFragments; ++x) {
        const int row = Tile::kWeightRows + input_row + x * 8 + lane % 8;
        LoadMatrices(inputs[x], stage + Tile::Offset(row, chunk + lane / 8));
      }
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
#pragma unroll
        for (int w = 0; w < Tile::kWeightFragments; ++w) {
          const int row = weight_row + w * 16 + lane % 16;
          uint32_t weights[4];
          LoadMatrices(weights,
                       stage + Tile::Offset(row, chunk + half + lane / 16));
#pragma unroll
          for (int x = 0; x < Tile::kInputFragments; ++x) {
            WarpMma(sums[w][x], weights, &inputs[x][half]);
          }
        }
      }
    }
  }

#pragma unroll
  for (int w = 0; w < Tile::kWeightFragments; ++w) {
#pragma unroll
    for (int x = 0; x < Tile::kInputFragments; ++x) {
      StoreGemmSums(product, origin, weight_row + w * 16 + lane / 4,
                    origin.row + input_row + x * 8 + lane % 4 * 2, sums[w][x]);
    }
  }
}

// Blocks that share weights are neighbours, and so find them in L2.
template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 2)
    GemmKernel(const __grid_constant__ Product product, unsigned row_tiles,
               int outputs_per_tile) {
  extern __shared__ __align__(128) char gemm_stages[];
  ReleaseNextKernel();
  const GemmOrigin origin = {
      .row = static_cast<int>(blockIdx.x % row_tiles) * Tile::kInputRows,
      .output = static_cast<int>(blockIdx.x / row_tiles) * outputs_per_tile,
      .steps = CeilDiv(product.x.cols, Tile::kCols),
      .shared = SharedAddress(gemm_stages)};
  if (threadIdx.x < Tile::kMultipliers) {
    MultiplyGemmStages<Tile>(product, origin);
  } else {
    LoadGemmStages<Tile>(product, origin);
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_GEMM_KERNEL_CUH_
