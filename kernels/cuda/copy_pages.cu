// Copies scattered pages in one launch. Either side may be pinned host memory
// or a peer's mapped pool.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/page_slices.cuh"

namespace baton::kernels::cuda {
namespace {

__global__ void CopyPagesKernel(SliceTiles from, SliceTiles to) {
  EnterKernel();
  ulonglong2 chunks[SliceTiles::kChunksPerThread];
  from.Load(chunks);
  ulonglong2* slice = to.slice();
#pragma unroll
  for (int i = 0; i < SliceTiles::kChunksPerThread; ++i) {
    if (to.chunk(i) < to.chunks) slice[to.chunk(i)] = chunks[i];
  }
}

}  // namespace

cudaError_t LaunchCopyPages(const Queue& queue, const PageSlices& from,
                            const PageSlices& to) {
  const SliceTiles sources(from);
  return Launch<CopyPagesKernel>(queue, sources.grid(), sources,
                                 SliceTiles(to));
}

}  // namespace baton::kernels::cuda
