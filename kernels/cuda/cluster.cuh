// Named wrappers for sm_90's clusters: blocks that run together, and can reach
// each other's shared memory.
#ifndef BATON_KERNELS_CUDA_CLUSTER_CUH_
#define BATON_KERNELS_CUDA_CLUSTER_CUH_

#include <cstdint>

namespace baton::kernels::cuda {

#if __CUDA_ARCH__ >= 900

// Every thread of the cluster calls it. Then any may use the barriers that the
// others have initialised.
__device__ inline void MeetCluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\n"
      "barrier.cluster.arrive.relaxed;\n"
      "barrier.cluster.wait;" ::
          : "memory");
}

// Arrives at block `rank`'s copy of `barrier`. That block must still be there.
__device__ inline void ArriveInBlock(uint32_t barrier, int rank) {
  asm volatile(
      "{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [theirs]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// Starts storing 16 bytes in block `rank`'s copy of `to`, and reports them to
// its copy of `barrier`.
__device__ inline void SendToBlock(uint32_t to, uint4 bits, uint32_t barrier,
                                   int rank) {
  asm volatile(
      "{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 barrier, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[to], {%3,%4,%5,%6}, [barrier]; }" ::"r"(to),
      "r"(barrier), "r"(rank), "r"(bits.x), "r"(bits.y), "r"(bits.z),
      "r"(bits.w)
      : "memory");
}

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_CLUSTER_CUH_
