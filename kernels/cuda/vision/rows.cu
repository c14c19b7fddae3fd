// A tower's passes between its matrix products. A thread takes one chunk.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/patch_rules.h"

namespace baton::kernels::cuda::vision {
namespace {

__device__ inline void Add(Floats& values, const Floats& added) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values.at[i] += added.at[i];
}

__device__ inline void Multiply(Floats& values, const Floats& factors) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values.at[i] *= factors.at[i];
}

// The test is the same in every thread, and most towers clip nothing.
__device__ inline void ClipChunk(Floats& values, const Clip& clip) {
  if (clip.low == -INFINITY && clip.high == INFINITY) return;
#pragma unroll
  for (float& value : values.at) value = Clipped(value, clip);
}

__device__ inline Floats LoadSums(const Sums& sums, int row, int col) {
  Floats values = LoadChunk(RowOf(sums.rows, row) + col);
  if (sums.bias != nullptr) Add(values, LoadChunk(sums.bias + col));
  ClipChunk(values, sums.clip);
  return values;
}

// By a whole block. Threads past the row hold zeros, and keep them.
__device__ inline void Normalize(Floats& values, const Norm& norm, int col,
                                 int cols) {
  if (norm.kind == Norm::Kind::kNone) return;
  if (norm.kind == Norm::Kind::kLayer) {
    float sum = 0;
#pragma unroll
    for (const float value : values.at) sum += value;
    const float mean = ReduceBlock(sum, Sum{}) / cols;
#pragma unroll
    for (float& value : values.at) value -= col < cols ? mean : 0;
  }
  float squares = 0;
#pragma unroll
  for (const float value : values.at) squares += value * value;
  const float scale = rsqrtf(ReduceBlock(squares, Sum{}) / cols + norm.eps);
  if (col >= cols) return;
#pragma unroll
  for (float& value : values.at) value *= scale;
  if (norm.weight != nullptr) Multiply(values, LoadChunk(norm.weight + col));
  if (norm.bias != nullptr) Add(values, LoadChunk(norm.bias + col));
}

__global__ void __launch_bounds__(kMaxWidth / kChunk)
    AddNormKernel(Sums delta, Norm delta_norm, Rows residual, Norm norm,
                  Clip clip, Rows out) {
  EnterKernel();
  const int row = blockIdx.x;
  const int col = threadIdx.x * kChunk;
  const bool inside = col < residual.cols;
  Floats values = {};
  if (inside) values = LoadChunk(RowOf(residual, row) + col);
  if (delta.rows.data != nullptr) {
    Floats added = {};
    if (inside) added = LoadSums(delta, row, col);
    Normalize(added, delta_norm, col, residual.cols);
    Add(values, added);
#pragma unroll
    for (float& value : values.at) value = Rounded(value);
    if (inside) StoreChunk(RowOf(residual, row) + col, values);
  }
  Normalize(values, norm, col, residual.cols);
  ClipChunk(values, clip);
  if (inside) StoreChunk(RowOf(out, row) + col, values);
}

__global__ void ActivateKernel(Sums x, Gelu gelu, Sums up, Clip clip,
                               Rows out) {
  EnterKernel();
  const unsigned chunks = out.cols / kChunk;
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = index / chunks;
  const int col = index % chunks * kChunk;
  if (row >= out.rows) return;
  Floats values = LoadSums(x, row, col);
  if (gelu == Gelu::kExact) {
#pragma unroll
    for (float& v : values.at) v = 0.5f * v * (1 + erff(v * 0.70710678f));
  } else {
    // 1 + tanh(u) is 2 / (1 + exp(-2 u)), here in powers of two.
#pragma unroll
    for (float& v : values.at) {
      v = __fdividef(v, 1 + Exp2(v * (-2.3022082f - 0.10294324f * v * v)));
    }
  }
  if (up.rows.data != nullptr) Multiply(values, LoadSums(up, row, col));
  ClipChunk(values, clip);
  StoreChunk(RowOf(out, row) + col, values);
}

__global__ void __launch_bounds__(kMaxWidth / kChunk)
    PoolKernel(Rows rows, Pooling pooling, Rows out) {
  EnterKernel();
  const int count = rows.rows / out.rows;
  const int col = threadIdx.x * kChunk;
  Floats sums = {};
  for (int part = 0; part < count; ++part) {
    Add(sums, LoadChunk(RowOf(rows, blockIdx.x * count + part) + col));
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    sums.at[i] *= pooling.scale / count;
    if (pooling.shift != nullptr) {
      sums.at[i] =
          (sums.at[i] - pooling.shift[col + i]) * pooling.gain[col + i];
    }
  }
  StoreChunk(RowOf(out, blockIdx.x) + col, sums);
}

}  // namespace

cudaError_t LaunchAddNorm(const Queue& queue, const Sums& delta,
                          const Norm& delta_norm, Rows residual,
                          const Norm& norm, const Clip& clip, Rows out) {
  return Launch<AddNormKernel>(
      queue, {residual.rows, RoundUp(residual.cols / kChunk, kWarpSize)}, delta,
      delta_norm, residual, norm, clip, out);
}

cudaError_t LaunchActivate(const Queue& queue, const Sums& x, Gelu gelu,
                           const Sums& up, const Clip& clip, Rows out) {
  return Launch<ActivateKernel>(
      queue, ThreadForEach(int64_t{out.rows} * (out.cols / kChunk)), x, gelu,
      up, clip, out);
}

cudaError_t LaunchPool(const Queue& queue, Rows rows, const Pooling& pooling,
                       Rows out) {
  return Launch<PoolKernel>(queue, {out.rows, out.cols / kChunk}, rows, pooling,
                            out);
}

}  // namespace baton::kernels::cuda::vision
