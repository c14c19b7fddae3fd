// Block-sparse attention's kernels. The caller has checked types and alignment.
#ifndef BATON_KERNELS_CUDA_BLOCK_SPARSE_KERNELS_H_
#define BATON_KERNELS_CUDA_BLOCK_SPARSE_KERNELS_H_

#include <cstdint>

#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// SelectBlocks for as many of a batch's rows as the workspace has scores for.
struct SelectionArgs {
  Batch batch;
  Rows queries;
  KvCache keys;
  BlockSelection selection;
  int32_t local_blocks = 0;
  int32_t heads = 0;
  int32_t first_row = 0;
  int32_t end_row = 0;
  // [row - first_row][head][max_blocks]. Written only where there is a choice.
  float* scores = nullptr;
  int32_t max_blocks = 0;
};

cudaError_t LaunchScoreBlocks(const Queue& queue, const SelectionArgs& args);
cudaError_t LaunchTopBlocks(const Queue& queue, const SelectionArgs& args);

cudaError_t LaunchBlockAttention(const Queue& queue, const Batch& batch, Rows q,
                                 const KvCache& cache,
                                 const BlockSelection& selection, float scale,
                                 Rows out, Rows log_sums, Scratch scratch);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_BLOCK_SPARSE_KERNELS_H_
