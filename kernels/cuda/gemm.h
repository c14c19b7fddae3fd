// The kernels behind MatMul. Each call queues one.
#ifndef BATON_KERNELS_CUDA_GEMM_H_
#define BATON_KERNELS_CUDA_GEMM_H_

#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/ops.h"

namespace baton::kernels::cuda {

// out = x * weights^T + bias. `x` and `weights` are whole chunks of bfloat16.
struct Product {
  Rows x;
  Rows weights;
  Rows out;
  const float* bias = nullptr;
  // The weights are [gate; up], and `out` is `gating` of the two.
  bool gated = false;
  Gating gating;
};

inline Rows Slice(const Rows& rows, int32_t first, int32_t count) {
  Rows slice = rows.First(count);
  slice.data = static_cast<std::byte*>(rows.data) +
               first * rows.stride * SizeOf(rows.dtype);
  return slice;
}

// Computes any product, and defines its bits: each output is one chain of
// tensor-core steps over 16 inputs, first to last. Fastest with few rows.
cudaError_t LaunchGemm(const Queue& queue, const Product& product);

// These finish a plain product as LaunchGemm would have, on whole chunks.
cudaError_t LaunchGate(const Queue& queue, Rows gate_and_up,
                       const Gating& gating, Rows out);
cudaError_t LaunchAddBias(const Queue& queue, Rows sums, const float* bias,
                          Rows out);

// A probe is a product that is zero but for rounding, so that its bits betray
// the order of the sum. Its inputs, and so its outputs, repeat after this many
// rows.
inline constexpr int32_t kProbePeriod = 61;
cudaError_t LaunchFillProbe(const Queue& queue, Rows x, Rows weights);
// Sets `differs` to 1 unless `out` is `period` over and over.
cudaError_t LaunchCompareProbe(const Queue& queue, Rows out, Rows period,
                               int32_t* differs);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_GEMM_H_
