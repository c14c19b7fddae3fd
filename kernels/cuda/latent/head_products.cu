// A separate matrix product for each head, into and out of the latent's space.
// Each output is one chain of tensor-core steps, whatever the number of rows.
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/latent/chunks.cuh"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

// A block makes a square of outputs, a warp a quarter of it, from square tiles.
constexpr int kSide = 64;
constexpr int kThreads = 128;
constexpr int kStages = 3;
constexpr int kTileBytes = kSide * kSide * sizeof(BFloat16);

// One matrix of each head.
struct HeadMatrices {
  BFloat16* data;
  int64_t head_stride;
  int64_t stride;
  int32_t rows;
  int32_t cols;
};

// Zeros stand in for what lies outside the matrix.
__device__ void LoadTile(const HeadMatrices& from, int head, int first_row,
                         int first_col, uint32_t to) {
  const int chunk = threadIdx.x % 8;
  const int col = first_col + chunk * kChunk;
#pragma unroll
  for (int i = 0; i < kSide; i += kThreads / 8) {
    const int row = i + threadIdx.x / 8;
    const bool valid = first_row + row < from.rows && col < from.cols;
    const int64_t offset =
        head * from.head_stride + (first_row + row) * from.stride + col;
    CopyAsync(to + TileOffset<kSide>(row, chunk),
              from.data + (valid ? offset : 0), valid);
  }
}

// out = x * weights^T if kTransposed, and otherwise x * weights.
template <bool kTransposed>
__global__ void __launch_bounds__(kThreads)
    HeadProductsKernel(HeadMatrices x, HeadMatrices weights, HeadMatrices out) {
  extern __shared__ __align__(128) char head_tiles[];
  const unsigned col_tiles = CeilDiv(out.cols, kSide);
  const unsigned row_tiles = CeilDiv(out.rows, kSide);
  const int first_col = blockIdx.x % col_tiles * kSide;
  const int first_row = blockIdx.x / col_tiles % row_tiles * kSide;
  const int head = blockIdx.x / col_tiles / row_tiles;
  const int lane = threadIdx.x % kWarpSize;
  const int warp_row = threadIdx.x / kWarpSize / 2 * 32;
  const int warp_col = threadIdx.x / kWarpSize % 2 * 32;

  const int steps = CeilDiv(x.cols, kSide);
  const auto stage_of = [&](int step) {
    return SharedAddress(head_tiles) + step % kStages * 2 * kTileBytes;
  };
  const auto load_weights = [&](int step) {
    if (step >= steps) return;
    LoadTile(weights, head, kTransposed ? first_col : step * kSide,
             kTransposed ? step * kSide : first_col,
             stage_of(step) + kTileBytes);
  };
  const auto load_inputs = [&](int step) {
    if (step < steps) {
      LoadTile(x, head, first_row, step * kSide, stage_of(step));
    }
    CommitCopies();
  };
  ReleaseNextKernel();
  for (int step = 0; step < kStages - 1; ++step) load_weights(step);
  AwaitEarlierKernels();
  for (int step = 0; step < kStages - 1; ++step) load_inputs(step);

  float sums[2][4][4] = {};
  for (int step = 0; step < steps; ++step) {
    AwaitCopies<kStages - 2>();
    __syncthreads();
    load_weights(step + kStages - 1);
    load_inputs(step + kStages - 1);
    const uint32_t inputs = stage_of(step);
#pragma unroll
    for (int k = 0; k < kSide; k += 16) {
      uint32_t a[2][4];
      uint32_t b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        LoadMatrices(a[i],
                     inputs + TileOffset<kSide>(warp_row + 16 * i + lane % 16,
                                                k / 8 + lane / 16));
        const int col = warp_col + 16 * i + lane / 16 * 8;
        if constexpr (kTransposed) {
          LoadMatrices(b[i], inputs + kTileBytes +
                                 TileOffset<kSide>(col + lane % 8,
                                                   k / 8 + lane / 8 % 2));
        } else {
          LoadMatricesTransposed(
              b[i],
              inputs + kTileBytes + TileOffset<kSide>(k + lane % 16, col / 8));
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        WarpMma(sums[i / 4][i % 4], a[i / 4], &b[i % 4 / 2][i % 2 * 2]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* pair = &sums[i / 2][j][i % 2 * 2];
      pairs[j] = PackPair(pair[0], pair[1]);
    }
    const uint4 chunk = GatherChunk(pairs);
    const int row = first_row + warp_row + 8 * i + lane / 4;
    const int col = first_col + warp_col + lane % 4 * kChunk;
    if (row < out.rows && col < out.cols) {
      *reinterpret_cast<uint4*>(out.data + head * out.head_stride +
                                row * out.stride + col) = chunk;
    }
  }
}

// The first `cols` of each head in the first `count` of `rows`.
HeadMatrices HeadsOf(const Rows& rows, int32_t heads, int32_t count,
                     int32_t cols) {
  return {static_cast<BFloat16*>(rows.data), rows.cols / heads, rows.stride,
          count, cols};
}

// Multiplies by `count` of each head's rows in `up`, from `first` on.
template <bool kTransposed>
cudaError_t LaunchProducts(const Queue& queue, int32_t heads, const Rows& x,
                           const Rows& up, int32_t first, int32_t count,
                           const Rows& out) {
  const HeadMatrices weights = {
      static_cast<BFloat16*>(up.data) + first * up.stride,
      up.rows / heads * up.stride, up.stride, count, up.cols};
  const int32_t inputs = kTransposed ? up.cols : count;
  const int32_t outputs = kTransposed ? count : up.cols;
  const int64_t blocks =
      int64_t{heads} * CeilDiv(x.rows, kSide) * CeilDiv(outputs, kSide);
  return Launch<HeadProductsKernel<kTransposed>>(
      queue, {blocks, kThreads, kStages * 2 * kTileBytes},
      HeadsOf(x, heads, x.rows, inputs), weights,
      HeadsOf(out, heads, x.rows, outputs));
}

}  // namespace

cudaError_t LaunchAbsorbQueries(const Queue& queue, const LatentShape& shape,
                                Rows q, Rows up, Rows out) {
  return LaunchProducts<false>(queue, shape.heads, q, up, 0, shape.nope_dim,
                               out);
}

cudaError_t LaunchExpandValues(const Queue& queue, const LatentShape& shape,
                               Rows x, Rows up, Rows out) {
  return LaunchProducts<true>(queue, shape.heads, x, up, shape.nope_dim,
                              shape.value_dim, out);
}

}  // namespace baton::kernels::cuda
