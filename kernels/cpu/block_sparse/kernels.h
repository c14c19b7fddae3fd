// The ops of block_sparse_ops.h as blocking functions.
#ifndef BATON_KERNELS_CPU_BLOCK_SPARSE_KERNELS_H_
#define BATON_KERNELS_CPU_BLOCK_SPARSE_KERNELS_H_

#include <cstdint>

#include "kernels/block_sparse_ops.h"
#include "kernels/cpu/kernels.h"

namespace baton::kernels::cpu {

void SelectBlocks(Context& context, const Batch& batch, Rows queries,
                  const KvCache& index_keys, int32_t local_blocks,
                  const BlockSelection& selection);

// In attention.cc, since dense attention is the case of no selection.
void AttendToBlocks(Context& context, const Batch& batch, Rows q,
                    const KvCache& cache, const BlockSelection& selection,
                    float scale, Rows out, Rows log_sums);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_BLOCK_SPARSE_KERNELS_H_
