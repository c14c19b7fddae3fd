// Named wrappers for barriers in shared memory, of 8 bytes each, and for copies
// that report to them. A barrier's phase ends when it has had its count of
// arrivals and all the bytes that it was told to expect.
#ifndef BATON_KERNELS_CUDA_MBARRIER_CUH_
#define BATON_KERNELS_CUDA_MBARRIER_CUH_

#include <cstdint>

namespace baton::kernels::cuda {

inline constexpr int kBarrierBytes = 8;

// The block must synchronise before it uses the barrier.
__device__ inline void InitBarrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier),
               "r"(arrivals)
               : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

__device__ inline void Arrive(uint32_t barrier) {
  asm volatile(
      "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
          barrier)
      : "memory");
}

// An arrival does not wait for the thread's own loads from shared memory, and
// nothing else orders them before a later CopyBulk. So loads from its
// destination need this fence before the arrival that frees it, or else
// ArriveOnceSummed.
__device__ inline void FinishSharedLoads() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// One arrival for a whole warp, whose every load must have fed one of sums[0],
// sums[4] and so on. They choose the lane, so it cannot arrive before those
// loads return. Unlike the fence, this does not wait for global memory.
template <int kCount>
__device__ inline void ArriveOnceSummed(uint32_t barrier, const float* sums) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) bits |= __float_as_uint(sums[i]);
  __syncwarp();
  const uint32_t lane = __ballot_sync(0xffffffff, bits != 0);
  if ((lane ^ threadIdx.x) % 32 == 0) Arrive(barrier);
}

// Counts as this thread's arrival, once its CopyAsync calls so far are done.
__device__ inline void ArriveAfterCopies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier)
               : "memory");
}

// Of the phase whose number has this parity. On a new barrier, parity 1 has.
__device__ inline bool HasPhaseEnded(uint32_t barrier, uint32_t parity) {
  uint32_t ended;
  asm volatile(
      "{ .reg .pred ended;\n"
#if __CUDA_ARCH__ >= 900
      "mbarrier.try_wait.parity.shared.b64 ended, [%1], %2;\n"
#else
      "mbarrier.test_wait.parity.shared.b64 ended, [%1], %2;\n"
#endif
      "selp.b32 %0, 1, 0, ended; }"
      : "=r"(ended)
      : "r"(barrier), "r"(parity)
      : "memory");
  return ended != 0;
}

__device__ inline void AwaitPhase(uint32_t barrier, uint32_t parity) {
  while (!HasPhaseEnded(barrier, parity)) {
  }
}

#if __CUDA_ARCH__ >= 900
__device__ inline void ArriveExpecting(uint32_t barrier, uint32_t bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
      "r"(bytes)
      : "memory");
}

// Starts the copy engine. Addresses and size are multiples of 16.
__device__ inline void CopyBulk(uint32_t to, const void* from, uint32_t bytes,
                                uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// The same with a CachePolicy.
__device__ inline void CopyBulk(uint32_t to, const void* from, uint32_t bytes,
                                uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
      : "memory");
}
#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_MBARRIER_CUH_
