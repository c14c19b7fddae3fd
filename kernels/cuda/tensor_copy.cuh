// Named wrappers for sm_90's copies of a tensor map's boxes. One thread starts
// each. Coordinates count elements, the innermost first, and shared memory is
// on a 1024-byte boundary.
#ifndef BATON_KERNELS_CUDA_TENSOR_COPY_CUH_
#define BATON_KERNELS_CUDA_TENSOR_COPY_CUH_

#include <cuda.h>

#include <cstdint>

namespace baton::kernels::cuda {

#if __CUDA_ARCH__ >= 900

// As CachePolicy, whose policy for other data slows the copy engine.
__device__ inline uint64_t BoxPolicy(bool once) {
  uint64_t first;
  uint64_t unchanged;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(unchanged));
  return once ? first : unchanged;
}

__device__ inline void PrefetchTensorMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The whole box's bytes are reported to `barrier`. `policy` is a CachePolicy.
template <int kRank>
__device__ inline void LoadBox(uint32_t to, const CUtensorMap& map,
                               const int (&at)[kRank], uint32_t barrier,
                               uint64_t policy) {
#define BATON_LOAD(rank, names, ...)                               \
  if constexpr (kRank == rank) {                                   \
    asm volatile("cp.async.bulk.tensor." #rank                     \
                 "d.shared::cluster.global"                        \
                 ".mbarrier::complete_tx::bytes.L2::cache_hint "   \
                 "[%0], [%1, {" names "}], [%2], %3;" ::"r"(to),   \
                 "l"(&map), "r"(barrier), "l"(policy), __VA_ARGS__ \
                 : "memory");                                      \
  }
  static_assert(kRank >= 2 && kRank <= 5);
  BATON_LOAD(2, "%4,%5", "r"(at[0]), "r"(at[1]))
  BATON_LOAD(3, "%4,%5,%6", "r"(at[0]), "r"(at[1]), "r"(at[2]))
  BATON_LOAD(4, "%4,%5,%6,%7", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
  BATON_LOAD(5, "%4,%5,%6,%7,%8", "r"(at[0]), "r"(at[1]), "r"(at[2]),
             "r"(at[3]), "r"(at[4]))
#undef BATON_LOAD
}

// The same into each block of the cluster whose rank is a bit of `blocks`, at
// the same address and reporting to that block's own `barrier`.
__device__ inline void LoadBoxForBlocks(uint32_t to, const CUtensorMap& map,
                                        const int (&at)[4], uint32_t barrier,
                                        uint64_t policy, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global"
      ".mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
      "[%0], [%1, {%2,%3,%4,%5}], [%6], %7, %8;" ::"r"(to),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier),
      "h"(blocks), "l"(policy)
      : "memory");
}

// The threads that wrote `from` must have fenced it for the copy engine.
__device__ inline void StoreBox(const CUtensorMap& map, const int (&at)[2],
                                uint32_t from, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint "
      "[%0, {%1,%2}], [%3], %4;\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at[0]), "r"(at[1]), "r"(from), "l"(policy)
      : "memory");
}

// Waits until this thread's StoreBox calls have read their shared memory.
__device__ inline void AwaitStoreSources() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// True in one lane of a whole warp, and always the same one. The compiler then
// knows that a copy's operands are uniform.
__device__ inline bool IsElectedLane() {
  uint32_t elected;
  asm volatile(
      "{ .reg .pred one; elect.sync _|one, 0xffffffff;\n"
      "selp.b32 %0, 1, 0, one; }"
      : "=r"(elected));
  return elected != 0;
}

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_TENSOR_COPY_CUH_
