// Named wrappers for sm_90's copies of a tensor map's boxes. One thread starts
// each. Coordinates count elements, the innermost first, and shared memory is
// on a 1024-byte boundary.
#ifndef BATON_KERNELS_CUDA_TENSOR_COPY_CUH_
#define BATON_KERNELS_CUDA_TENSOR_COPY_CUH_

#include <cuda.h>

#include <cstdint>

namespace baton::kernels::cuda {

#if __CUDA_ARCH__ >= 900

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

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_TENSOR_COPY_CUH_
