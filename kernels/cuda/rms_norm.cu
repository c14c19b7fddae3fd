// Residual addition and RMS norm: a block for each row, held in registers.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rms_norm.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kMaxThreads = 1024;

// The block has chunks enough for whole quads.
template <int kChunksPerThread>
__global__ void __launch_bounds__(kMaxThreads)
    AddRmsNormKernel(Rows delta, Rows residual, const float* weight, float eps,
                     Rows out) {
  __shared__ float4 quads[kMaxNormWidth / kQuadCols];
  ReleaseNextKernel();
  const int row = blockIdx.x;
  const float per_col = 1.f / residual.cols;
  int cols[kChunksPerThread];
  Floats weights[kChunksPerThread];
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    cols[c] = (c * blockDim.x + threadIdx.x) * kChunk;
    if (cols[c] < residual.cols) weights[c] = LoadChunk(weight + cols[c]);
  }
  AwaitEarlierKernels();

  const auto chunk_of = [&](const Rows& rows, int c) {
    return reinterpret_cast<uint4*>(RowOf(rows, row) + cols[c]);
  };
  uint4 values[kChunksPerThread] = {};
  uint4 added[kChunksPerThread] = {};
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    if (cols[c] >= residual.cols) continue;
    values[c] = *chunk_of(residual, c);
    if (delta.data != nullptr) added[c] = *chunk_of(delta, c);
  }
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    if (delta.data != nullptr) values[c] = AddChunks(values[c], added[c]);
    const float span = SquaresOfSpan(values[c]);
    if (cols[c] % kSpanCols == 0) {
      reinterpret_cast<float*>(quads)[cols[c] / kSpanCols] = span;
    }
  }
  __syncthreads();
  float squares = 0;
  for (int quad = 0; quad * kQuadCols < residual.cols; ++quad) {
    squares += SquaresOfQuad(quads[quad]);
  }
  const float scale = NormScale(squares, per_col, eps);

#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    if (cols[c] >= residual.cols) continue;
    if (delta.data != nullptr) *chunk_of(residual, c) = values[c];
    *chunk_of(out, c) = NormedChunk(values[c], scale, weights[c]);
  }
}

template <int kChunksPerThread>
cudaError_t LaunchWith(const Queue& queue, Rows delta, Rows residual,
                       const float* weight, float eps, Rows out) {
  const int chunks = RoundUp(residual.cols, kQuadCols) / kChunk;
  const int threads = RoundUp(CeilDiv(chunks, kChunksPerThread), kWarpSize);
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
