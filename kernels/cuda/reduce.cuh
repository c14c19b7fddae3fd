// Reductions in a fixed order. Every thread takes part and gets the result.
#ifndef BATON_KERNELS_CUDA_REDUCE_CUH_
#define BATON_KERNELS_CUDA_REDUCE_CUH_

#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over each aligned run of `lanes`, a power of two.
template <typename T, typename Op>
__device__ inline T ReduceLanes(T value, Op op, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = op(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

// The sum over the warp's lanes up to this one, which is included.
template <typename T>
__device__ inline T ScanLanes(T value) {
#pragma unroll
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += earlier;
  }
  return value;
}

// Zero must be neutral for `op`. Also a barrier.
template <typename T, typename Op>
__device__ inline T ReduceBlock(T value, Op op) {
  __shared__ T of_warp[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = ReduceLanes(value, op);
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? of_warp[lane] : T{0};
  __syncthreads();
  return ReduceLanes(value, op);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_REDUCE_CUH_
