// Addresses in the paged cache that ops.h lays out.
#ifndef BATON_KERNELS_CUDA_KV_CACHE_CUH_
#define BATON_KERNELS_CUDA_KV_CACHE_CUH_

#include <cstdint>

#include "kernels/cuda/elements.cuh"
#include "kernels/ops.h"

namespace baton::kernels::cuda {

// The key of `head` at `position`. Later slots of its page follow it.
__device__ inline BFloat16* KeyAt(const KvCache& cache,
                                  const SequenceTable& table, int seat,
                                  int head, int position) {
  const int page =
      table.pages[seat * table.pages_stride + position / cache.page_size];
  char* region =
      static_cast<char*>(cache.data) + page * cache.page_stride_bytes;
  return reinterpret_cast<BFloat16*>(region) +
         (head * cache.page_size + position % cache.page_size) * cache.head_dim;
}

// Elements from a key to its value.
__device__ inline int KeyToValue(const KvCache& cache) {
  return cache.kv_heads * cache.page_size * cache.head_dim;
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_KV_CACHE_CUH_
