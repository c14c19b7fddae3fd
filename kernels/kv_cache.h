// The cache of grouped-query attention, and the arguments that fill it.
#ifndef BATON_KERNELS_KV_CACHE_H_
#define BATON_KERNELS_KV_CACHE_H_

#include <cstdint>

#include "kernels/batch.h"
#include "kernels/dtype.h"

namespace baton::kernels {

// One layer's keys and values in the paged pool. Within a page they are laid
// out as [2: keys, values][kv_heads][page_size][head_dim]. Slots past a
// sequence's length hold anything, NaN included.
struct KvCache {
  void* data = nullptr;  // The layer's region in page 0.
  DType dtype = DType::kFloat32;
  int64_t page_stride_bytes = 0;
  int32_t page_size = 0;  // A multiple of 16.
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
};

struct RopeArgs {
  // [queries | keys | values] of each row, head by head.
  Rows qkv;
  int32_t q_heads = 0;
  // RMS-norm weights for each query and key head, [head_dim]; or both null.
  const float* q_norm = nullptr;
  const float* k_norm = nullptr;
  float norm_eps = 0;
  // [position][cos, head_dim / 2 | sin, head_dim / 2]. Element i of a head is
  // paired with element i + head_dim / 2.
  const float* rotations = nullptr;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_KV_CACHE_H_
