// Launchers for the ops of indexer_ops.h, which take only supported shapes.
#ifndef BATON_KERNELS_CUDA_INDEXER_KERNELS_H_
#define BATON_KERNELS_CUDA_INDEXER_KERNELS_H_

#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/indexer_ops.h"

namespace baton::kernels::cuda {

// Smaller shapes are padded with zeros.
inline constexpr int kMaxIndexHeads = 64;
inline constexpr int kMaxIndexDim = 128;

cudaError_t LaunchStoreIndexKeys(const Queue& queue, const Batch& batch,
                                 const IndexerShape& shape,
                                 const IndexKeyArgs& args,
                                 const IndexCache& cache);
cudaError_t LaunchPrepareIndexQueries(const Queue& queue, const Batch& batch,
                                      const IndexerShape& shape,
                                      const IndexQueryArgs& args,
                                      const IndexSlice& slice);
cudaError_t LaunchIndexLogits(const Queue& queue, const Batch& batch,
                              const IndexerShape& shape,
                              const IndexCache& cache, const IndexSlice& slice);
cudaError_t LaunchIndexTopK(const Queue& queue, const Batch& batch,
                            int32_t top_k, const IndexSlice& slice,
                            int32_t* selection);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_KERNELS_H_
