// Finds, for one shape of weights, the fastest ways to get LaunchGemm's bits.

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "kernels/cuda/cublas_lt.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// Up to this many rows LaunchGemm is used unasked: it fetches its weights
// during the kernel before it, which timing it alone would not show.
inline constexpr int32_t kStreamedRows = 16;

// From the most rows that a choice is for, to the library's algorithm or to
// nothing for LaunchGemm. The last choice also serves any more rows.
using Choices = std::map<int32_t, std::optional<Algorithm>>;

// `matrices` have one shape, and are timed in turn so that none stays in L2.
// Blocks, and for that time takes the memory of one more matrix and some
// hundred megabytes. Sets `failure` if it cannot finish.
Choices TuneMatMul(const Queue& queue, const CublasLt& library,
                   std::span<const Rows> matrices, DType out_dtype,
                   int32_t max_rows, Failure& failure);

}  // namespace baton::kernels::cuda
