// The ops of indexer_ops.h as blocking functions, for the stream's thread.
#ifndef BATON_KERNELS_CPU_INDEXER_KERNELS_H_
#define BATON_KERNELS_CPU_INDEXER_KERNELS_H_

#include <cstdint>

#include "kernels/cpu/kernels.h"
#include "kernels/indexer_ops.h"

namespace baton::kernels::cpu {

void StoreIndexKeys(Context& context, const Batch& batch,
                    const IndexerShape& shape, const IndexKeyArgs& args,
                    const IndexCache& cache);
void PrepareIndexQueries(Context& context, const Batch& batch,
                         const IndexerShape& shape, const IndexQueryArgs& args,
                         const IndexSlice& slice);
void IndexLogits(Context& context, const Batch& batch,
                 const IndexerShape& shape, const IndexCache& cache,
                 const IndexSlice& slice);
void IndexTopK(Context& context, const Batch& batch, int32_t top_k,
               const IndexSlice& slice, int32_t* selection);

// Reads `count` elements of stored keys or queries, without their scales.
void WidenIndexVectors(const IndexerShape& shape, const void* from,
                       int64_t count, float* to);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_INDEXER_KERNELS_H_
