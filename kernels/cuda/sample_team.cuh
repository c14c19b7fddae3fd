// The blocks that sample one row together: a cluster from sm_90 on, and before
// that a single block.
#ifndef BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_
#define BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_

#include <cstdint>

#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/ptx.cuh"

namespace baton::kernels::cuda {

inline constexpr int kSampleThreads = 512;
inline constexpr int kSampleWarps = kSampleThreads / kWarpSize;
inline constexpr int kSampleCluster = 8;

// Every thread of every member makes the same calls.
class SampleTeam {
 public:
#if __CUDA_ARCH__ >= 900
  static constexpr int kMembers = kSampleCluster;

  // A barrier for the whole team.
  __device__ static void Meet() {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
  }

  // The same place in another member's shared memory.
  template <typename T>
  __device__ static T* At(int member, T* own) {
    return static_cast<T*>(__cluster_map_shared_rank(own, member));
  }
#else
  static constexpr int kMembers = 1;

  __device__ static void Meet() { __syncthreads(); }

  template <typename T>
  __device__ static T* At(int, T* own) {
    return own;
  }
#endif

  // A warp may start on one reduction while others still read the last.
  struct Shared {
    uint4 of_warp[2][kSampleCluster * kSampleWarps];
    uint64_t barriers[2];
  };

  __device__ explicit SampleTeam(Shared& shared) : shared_(shared) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x < 2)
      InitBarrier(SharedAddress(&shared.barriers[threadIdx.x]), 1);
    __syncthreads();
    MeetCluster();
#endif
  }

  __device__ static int member() { return blockIdx.x % kMembers; }
  __device__ static bool IsLeader() {
    return member() == 0 && threadIdx.x == 0;
  }

  // In a fixed order, for which T{} must be neutral. Orders no other access to
  // memory.
  template <typename T, typename Op>
  __device__ T Reduce(T value, Op op) {
    static_assert(sizeof(T) <= sizeof(uint4));
    const int lane = threadIdx.x % kWarpSize;
    value = ReduceWarp(value, op);
    uint4 bits = {};
    memcpy(&bits, &value, sizeof(T));
    const uint4* slots = Exchange(bits);
    value = {};
#pragma unroll
    for (int first = 0; first < kMembers * kSampleWarps; first += kWarpSize) {
      if (first + lane >= kMembers * kSampleWarps) break;
      value = op(value, *reinterpret_cast<const T*>(slots + first + lane));
    }
    return ReduceWarp(value, op);
  }

 private:
  // Gives every warp the `bits` of all the team's warps. In a cluster Meet
  // would cost several times as much, for its fence.
  __device__ const uint4* Exchange(uint4 bits) {
    const unsigned turn = exchanges_++;
    uint4* slots = shared_.of_warp[turn % 2];
    const int lane = threadIdx.x % kWarpSize;
    uint4* own = slots + member() * kSampleWarps + threadIdx.x / kWarpSize;
#if __CUDA_ARCH__ >= 900
    const uint32_t barrier = SharedAddress(&shared_.barriers[turn % 2]);
    if (threadIdx.x == 0) ArriveExpecting(barrier, sizeof(shared_.of_warp[0]));
    if (lane < kMembers) SendToBlock(SharedAddress(own), bits, barrier, lane);
    AwaitPhase(barrier, turn / 2 % 2);
#else
    if (lane == 0) *own = bits;
    __syncthreads();
#endif
    return slots;
  }

  template <typename T, typename Op>
  __device__ static T ReduceWarp(T value, Op op) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      uint32_t words[sizeof(T) / sizeof(uint32_t)];
      memcpy(words, &value, sizeof(T));
#pragma unroll
      for (uint32_t& word : words) {
        word = __shfl_xor_sync(kWholeWarp, word, distance);
      }
      T other;
      memcpy(&other, words, sizeof(T));
      value = op(value, other);
    }
    return value;
  }

  Shared& shared_;
  unsigned exchanges_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_
