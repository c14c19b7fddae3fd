// Running sums of integers over a block's threads.
#ifndef BATON_KERNELS_CUDA_INDEXER_SCAN_CUH_
#define BATON_KERNELS_CUDA_INDEXER_SCAN_CUH_

#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {

template <typename T>
struct Scanned {
  T before;  // Over the threads below this one.
  T total;
};

template <typename T>
__device__ inline T SumUpToLane(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T below = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += below;
  }
  return value;
}

// Includes a barrier. Another must come before the next use of `of_warp`, which
// is shared memory.
template <typename T>
__device__ inline Scanned<T> ScanBlock(T value, T (&of_warp)[kWarpSize]) {
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  const T in_warp = SumUpToLane(value);
  if (lane == kWarpSize - 1) of_warp[warp] = in_warp;
  __syncthreads();
  const T own = lane < blockDim.x / kWarpSize ? of_warp[lane] : 0;
  const T warps = SumUpToLane(own);
  return {__shfl_sync(kWholeWarp, warps - own, warp) + in_warp - value,
          __shfl_sync(kWholeWarp, warps, kWarpSize - 1)};
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_SCAN_CUH_
