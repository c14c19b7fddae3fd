// Products of up to four rows, from sm_90 on, with LaunchGemm's bits. They can
// begin with the norm of their inputs.
#ifndef BATON_KERNELS_CUDA_GEMM_FEW_ROWS_H_
#define BATON_KERNELS_CUDA_GEMM_FEW_ROWS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/gemm.h"

namespace baton::kernels::cuda {

bool SuitsFewRows(const Queue& queue, const Product& product);
cudaError_t LaunchFewRows(const Queue& queue, const Product& product);

// Device memory that starts as zeros, and that every launch leaves so. Only one
// stream may use it.
struct NormCounters {
  // Apart, so that they are not served one after another.
  struct alignas(128) Counter {
    uint32_t value;
  };
  Counter readers[4];
};

// In these two, the product's `x` is the norm's residual.
bool SuitsNormAndFewRows(const Queue& queue, const NormArgs& norm,
                         const Product& product);
cudaError_t LaunchNormAndFewRows(const Queue& queue, const NormArgs& norm,
                                 const Product& product,
                                 NormCounters* counters);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_GEMM_FEW_ROWS_H_
