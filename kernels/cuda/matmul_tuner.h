// Finds, for one shape of weights, the fastest ways to get LaunchGemm's bits.
#ifndef BATON_KERNELS_CUDA_MATMUL_TUNER_H_
#define BATON_KERNELS_CUDA_MATMUL_TUNER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "kernels/cuda/cublas_lt.h"
#include "kernels/cuda/gemm_warpgroup.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// Up to this many rows LaunchGemm is used unasked: it fetches its weights
// during the kernel before it, which timing it alone would not show.
inline constexpr int32_t kStreamedRows = 16;

struct Choice {
  // The fastest own kernel: LaunchWarpgroupGemm with this, or else LaunchGemm.
  std::optional<Tiling> tiling;
  // The library's algorithm, if it is faster than that.
  std::optional<Algorithm> algorithm;
  // Whether it still is with LaunchGate after it.
  bool also_gated = false;
};

// By the most rows that each is for. The last also serves any more rows.
using Choices = std::map<int32_t, Choice>;

// `matrices` have one shape, and are timed in turn so that none stays in L2.
// Blocks, and for that time takes the memory of one more matrix and some
// hundred megabytes. Sets `failure` if it cannot finish. If `library` may split
// sums, its algorithms need not give those bits, and compete for any rows.
Choices TuneMatMul(const Queue& queue, const CublasLt& library,
                   std::span<const Rows> matrices, DType out_dtype,
                   int32_t max_rows, Failure& failure);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_MATMUL_TUNER_H_
