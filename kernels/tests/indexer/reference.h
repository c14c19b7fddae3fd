// The indexer's ops as indexer_ops.h defines them, in double precision.
#ifndef BATON_KERNELS_TESTS_INDEXER_REFERENCE_H_
#define BATON_KERNELS_TESTS_INDEXER_REFERENCE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/indexer_ops.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test::reference {

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                 float eps);

// Each row of `x` rotated and, for FP8, mixed, but not rounded. Row i is at
// position + i * step.
Tensor IndexVectors(const IndexerShape& shape, const Tensor& x,
                    const Tensor& rotations, int position, int step);

struct IndexLogits {
  Tensor values;
  // The same sums, of every product's magnitude. Errors are in proportion.
  Tensor magnitudes;
};

// One row's, for all `keys`. `queries` is [heads, dim] and `weights` [1,
// heads].
IndexLogits Logits(const Tensor& queries, const Tensor& weights,
                   const Tensor& keys);

// A row's selection. `logits` runs from position 0 to its own.
std::vector<int32_t> TopK(std::span<const float> logits, int first_key,
                          int top_k);

}  // namespace baton::kernels::test::reference

#endif  // BATON_KERNELS_TESTS_INDEXER_REFERENCE_H_
