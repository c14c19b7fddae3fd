// The arithmetic of AddRmsNorm, for every kernel that must give its bits.
//
// A thread sums a chunk's squares, and a warp the 32 chunks of a span. Spans
// are added in pairs up to a quad, and quads from left to right. Columns past
// the end count as zeros.
#ifndef BATON_KERNELS_CUDA_RMS_NORM_CUH_
#define BATON_KERNELS_CUDA_RMS_NORM_CUH_

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {

inline constexpr int kSpanCols = kWarpSize * kChunk;
inline constexpr int kQuadCols = 4 * kSpanCols;

__device__ inline Floats Widened(uint4 chunk) {
  return LoadChunk(reinterpret_cast<const BFloat16*>(&chunk));
}

__device__ inline uint4 Narrowed(const Floats& values) {
  uint4 chunk;
  StoreChunk(reinterpret_cast<BFloat16*>(&chunk), values);
  return chunk;
}

__device__ inline uint4 AddChunks(uint4 residual, uint4 delta) {
  Floats values = Widened(residual);
  const Floats added = Widened(delta);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values.at[i] += added.at[i];
  return Narrowed(values);
}

// By a whole warp.
__device__ inline float SquaresOfSpan(uint4 chunk) {
  float squares = 0;
#pragma unroll
  for (const float value : Widened(chunk).at) {
    squares = fmaf(value, value, squares);
  }
  return ReduceLanes(squares, Sum{});
}

__device__ inline float SquaresOfQuad(float4 spans) {
  return (spans.x + spans.y) + (spans.z + spans.w);
}

// `per_col` is 1.f / cols.
__device__ inline float NormScale(float squares, float per_col, float eps) {
  return rsqrtf(fmaf(squares, per_col, eps));
}

__device__ inline uint4 NormedChunk(uint4 chunk, float scale,
                                    const Floats& weights) {
  Floats values = Widened(chunk);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    values.at[i] = values.at[i] * scale * weights.at[i];
  }
  return Narrowed(values);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_RMS_NORM_CUH_
