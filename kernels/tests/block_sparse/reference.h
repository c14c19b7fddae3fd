// SelectBlocks as its definition states it, in double precision.
#ifndef BATON_KERNELS_TESTS_BLOCK_SPARSE_REFERENCE_H_
#define BATON_KERNELS_TESTS_BLOCK_SPARSE_REFERENCE_H_

#include <cstdint>
#include <vector>

#include "kernels/block_sparse_ops.h"
#include "kernels/tests/tensor.h"

namespace baton::kernels::test::reference {

// Of each block, for a query that sees keys [first_key, position].
std::vector<double> BlockScores(const float* query, const Tensor& keys,
                                int first_key, int position, int block_size);

// One row's and head's part of a BlockSelection.
std::vector<int32_t> TopBlocks(std::vector<double> scores,
                               const BlockSparseShape& shape);

}  // namespace baton::kernels::test::reference

#endif  // BATON_KERNELS_TESTS_BLOCK_SPARSE_REFERENCE_H_
