// The blocks that sample one row together: a cluster from sm_90 on, and before
// that a single block.
#ifndef BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_
#define BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_

#include <cstdint>

#include "kernels/cuda/launch.cuh"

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
  };

  // No member may be written to before it has started.
  __device__ explicit SampleTeam(Shared& shared) : shared_(shared) { Meet(); }

  __device__ static int member() { return blockIdx.x % kMembers; }
  __device__ static bool IsLeader() {
    return member() == 0 && threadIdx.x == 0;
  }

  // In a fixed order, for which T{} must be neutral. Also a barrier.
  template <typename T, typename Op>
  __device__ T Reduce(T value, Op op) {
    static_assert(sizeof(T) <= sizeof(uint4));
    uint4* slots = shared_.of_warp[turn_ ^= 1];
    const int lane = threadIdx.x % kWarpSize;
    const int warp = member() * kSampleWarps + threadIdx.x / kWarpSize;
    value = ReduceWarp(value, op);
    if (lane < kMembers) *reinterpret_cast<T*>(At(lane, slots + warp)) = value;
    Meet();
    value = {};
#pragma unroll
    for (int first = 0; first < kMembers * kSampleWarps; first += kWarpSize) {
      if (first + lane >= kMembers * kSampleWarps) break;
      value = op(value, *reinterpret_cast<const T*>(slots + first + lane));
    }
    return ReduceWarp(value, op);
  }

 private:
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
  int turn_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_SAMPLE_TEAM_CUH_
