// How a block waits for the same block of every other rank.
#ifndef BATON_KERNELS_CUDA_COLLECTIVES_MEET_CUH_
#define BATON_KERNELS_CUDA_COLLECTIVES_MEET_CUH_

#include <cstdint>

#include "kernels/cuda/collectives/kernels.h"

namespace baton::kernels::cuda {

__device__ inline void StoreRelease(uint64_t* to, uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(value)
               : "memory");
}

__device__ inline uint64_t LoadAcquire(const uint64_t* from) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
               : "=l"(value)
               : "l"(from)
               : "memory");
  return value;
}

// It runs on while other processes have the card.
__device__ inline int64_t Nanoseconds() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// A wait that fails ends only once the host has marked the device as failed,
// so that nothing computed afterwards is believed. If the host is gone too, the
// kernel stops the whole context.
__device__ inline void AwaitRank(const Wiring& wiring, int rank,
                                 uint64_t exchange) {
  // Reading the host's memory is slow, so short waits do not.
  constexpr int64_t kLongWait = 200'000;
  constexpr int64_t kHostDeadline = 5'000'000'000;
  volatile Alarm* alarm = wiring.alarm;
  const uint64_t* arrived = &wiring.own->arrived[blockIdx.x][rank];
  const int64_t start = Nanoseconds();
  // The time is read before the flag, or losing the card between the two could
  // blame a rank that has arrived.
  for (int64_t waited = 0; LoadAcquire(arrived) < exchange;
       waited = Nanoseconds() - start) {
    if (waited < kLongWait) continue;
    if (alarm->aborted != 0) return;
    if (waited > wiring.timeout_ns) alarm->late_rank = rank + 1;
    if (waited > wiring.timeout_ns + kHostDeadline) __trap();
    __nanosleep(1000);
  }
}

// By a whole block. Afterwards it sees what its fellows wrote before.
__device__ inline void MeetOtherRanks(const Wiring& wiring, uint64_t exchange) {
  __syncthreads();
  const int rank = threadIdx.x;
  if (rank < wiring.size && rank != wiring.rank) {
    StoreRelease(&wiring.mapped[rank]->arrived[blockIdx.x][wiring.rank],
                 exchange);
    AwaitRank(wiring, rank, exchange);
  }
  __syncthreads();
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_COLLECTIVES_MEET_CUH_
