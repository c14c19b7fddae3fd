// Residual addition and RMS norm: a block for each row, held in registers. The
// block's size, and so the order of the sum, depends on the width alone.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kMaxThreads = 1024;

template <int kChunksPerThread>
__global__ void __launch_bounds__(kMaxThreads)
    AddRmsNormKernel(Rows delta, Rows residual, const float* weight, float eps,
                     Rows out) {
  ReleaseNextKernel();
  const int row = blockIdx.x;
  int cols[kChunksPerThread];
  Floats weights[kChunksPerThread];
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    cols[c] = (c * blockDim.x + threadIdx.x) * kChunk;
    if (cols[c] < residual.cols) weights[c] = LoadChunk(weight + cols[c]);
  }
  AwaitEarlierKernels();

  Floats values[kChunksPerThread] = {};
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    if (cols[c] >= residual.cols) continue;
    values[c] = LoadChunk(RowOf(residual, row) + cols[c]);
    if (delta.data == nullptr) continue;
    const Floats added = LoadChunk(RowOf(delta, row) + cols[c]);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      values[c].at[i] = Rounded(values[c].at[i] + added.at[i]);
    }
  }

  float squares = 0;
#pragma unroll
  for (const Floats& chunk : values) {
#pragma unroll
    for (const float value : chunk.at) squares = fmaf(value, value, squares);
  }
  const float scale = rsqrtf(ReduceBlock(squares, Sum{}) / residual.cols + eps);

#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    if (cols[c] >= residual.cols) continue;
    if (delta.data != nullptr) {
      StoreChunk(RowOf(residual, row) + cols[c], values[c]);
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      values[c].at[i] = values[c].at[i] * scale * weights[c].at[i];
    }
    StoreChunk(RowOf(out, row) + cols[c], values[c]);
  }
}

template <int kChunksPerThread>
cudaError_t LaunchWith(const Queue& queue, Rows delta, Rows residual,
                       const float* weight, float eps, Rows out) {
  const int threads =
      RoundUp(CeilDiv(residual.cols, kChunksPerThread * kChunk), kWarpSize);
  return Launch<AddRmsNormKernel<kChunksPerThread>>(
      queue, {residual.rows, threads}, delta, residual, weight, eps, out);
}

}  // namespace

cudaError_t LaunchAddRmsNorm(const Queue& queue, Rows delta, Rows residual,
                             const float* weight, float eps, Rows out) {
  static_assert(kMaxNormWidth == 3 * kChunk * kMaxThreads);
  const bool wide = residual.cols > 2 * kChunk * kMaxThreads;
  return (wide ? LaunchWith<3> : LaunchWith<2>)(queue, delta, residual, weight,
                                                eps, out);
}

}  // namespace baton::kernels::cuda
