// The one formula that joins attention's segments. Its roundings are spelled
// out so that the compiler cannot fuse them differently in two kernels.
#ifndef BATON_KERNELS_CUDA_SOFTMAX_CUH_
#define BATON_KERNELS_CUDA_SOFTMAX_CUH_

#include <numbers>

#include "kernels/batch.h"
#include "kernels/cuda/ptx.cuh"

namespace baton::kernels::cuda {

// For some keys: about the largest score, in units of log 2, and the sum of
// 2^(score - largest). With no keys `largest` is finite, which makes folding
// in nothing, and folding into nothing, exact.
struct alignas(8) SoftmaxTotals {
  float largest = -1e38f;
  float sum = 0;
};

// Paged attention rounds `largest` to a multiple of this, which float32 and
// bfloat16 have the range for. So it seldom changes, and a kernel can guess it.
inline constexpr float kLargestStep = 96;

// `largest` once a tile is included whose greatest unscaled score is `score`.
__device__ inline float NextLargest(float largest, float score,
                                    float scale_log2) {
  const float steps = __fmul_rn(__fmul_rn(score, scale_log2), 1 / kLargestStep);
  return fmaxf(largest, __fmul_rn(rintf(steps), kLargestStep));
}

// Folds `next` into `totals`, and then each weighted value in the same way.
class Fold {
 public:
  __device__ Fold(SoftmaxTotals& totals, const SoftmaxTotals& next) {
    const float largest = fmaxf(totals.largest, next.largest);
    old_scale_ = Exp2(__fsub_rn(totals.largest, largest));
    next_scale_ = Exp2(__fsub_rn(next.largest, largest));
    totals = {largest, (*this)(totals.sum, next.sum)};
  }

  __device__ float operator()(float old, float next) const {
    return AddNext(ScaleOld(old), next);
  }

  // Its two halves. The first may be left out unless ScalesOld().
  __device__ float ScaleOld(float old) const {
    return __fmul_rn(old, old_scale_);
  }
  __device__ float AddNext(float scaled, float next) const {
    return __fmaf_rn(next, next_scale_, scaled);
  }
  __device__ bool ScalesOld() const { return old_scale_ != 1; }

 private:
  float old_scale_;
  float next_scale_;
};

// What finishes an output. With no keys it is zero.
__device__ inline float InverseOfSum(const SoftmaxTotals& totals) {
  return totals.sum == 0 ? 0 : __fdividef(1, totals.sum);
}

// Two finished outputs as bfloat16.
__device__ inline uint32_t Normalize(float low, float high, float inverse) {
  return PackPair(__fmul_rn(low, inverse), __fmul_rn(high, inverse));
}

__device__ inline uint32_t Normalize(float low, float high,
                                     const SoftmaxTotals& totals) {
  return Normalize(low, high, InverseOfSum(totals));
}

// The natural log of the softmax's sum, if `log_sums` has data. With no keys it
// is minus infinity.
__device__ inline void StoreLogSum(const Rows& log_sums, int row, int head,
                                   const SoftmaxTotals& totals) {
  if (log_sums.data == nullptr) return;
  static_cast<float*>(log_sums.data)[row * log_sums.stride + head] =
      __fmul_rn(__fadd_rn(totals.largest, __log2f(totals.sum)),
                std::numbers::ln2_v<float>);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_SOFTMAX_CUH_
