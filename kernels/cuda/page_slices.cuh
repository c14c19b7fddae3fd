// Deals slices of pages out to blocks, a tile of 16-byte chunks to each.
#ifndef BATON_KERNELS_CUDA_PAGE_SLICES_CUH_
#define BATON_KERNELS_CUDA_PAGE_SLICES_CUH_

#include "kernels/cuda/launch.cuh"
#include "kernels/device.h"

namespace baton::kernels::cuda {

struct SliceTiles {
  static constexpr int kThreads = 256;
  static constexpr int kChunksPerThread = 8;
  static constexpr int kChunksPerTile = kThreads * kChunksPerThread;

  explicit SliceTiles(const PageSlices& slices)
      : base(static_cast<ulonglong2*>(slices.base)),
        pages(slices.pages.data()),
        count(std::ssize(slices.pages)),
        stride(static_cast<int64_t>(slices.stride / kChunkBytes)),
        chunks(static_cast<int64_t>(slices.bytes / kChunkBytes)),
        tiles_per_slice(
            static_cast<unsigned>(CeilDiv(chunks, kChunksPerTile))) {}

  Grid grid() const { return {count * tiles_per_slice, kThreads}; }

  __device__ unsigned entry() const { return blockIdx.x / tiles_per_slice; }
  __device__ ulonglong2* slice() const {
    return base + pages[entry()] * stride;
  }
  // This thread's i-th chunk of the slice. It may lie past the end.
  __device__ int64_t chunk(int i) const {
    return int64_t{blockIdx.x % tiles_per_slice} * kChunksPerTile +
           i * kThreads + threadIdx.x;
  }

  // All loads are in flight at once; those past the end repeat the last chunk.
  __device__ void Load(ulonglong2 (&values)[kChunksPerThread]) const {
    const ulonglong2* from = slice();
#pragma unroll
    for (int i = 0; i < kChunksPerThread; ++i)
      values[i] = from[min(chunk(i), chunks - 1)];
  }

  ulonglong2* base;
  const int32_t* pages;
  int64_t count;
  int64_t stride;
  int64_t chunks;
  unsigned tiles_per_slice;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_PAGE_SLICES_CUH_
