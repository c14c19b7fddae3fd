// Launching kernels so that each overlaps the end of the one before it.
#ifndef BATON_KERNELS_CUDA_LAUNCH_CUH_
#define BATON_KERNELS_CUDA_LAUNCH_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// Lets the next kernel start as soon as the card has room for it.
__device__ inline void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until this returns, any earlier kernel may still be running: a thread may
// read weights and nothing else. Every block must call it, or the kernel could
// finish before those ahead of it. Pointers must not be __restrict__, which
// would let the compiler move loads above it.
__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The opening of a kernel that has no weights to fetch early.
__device__ inline void EnterKernel() {
  ReleaseNextKernel();
  AwaitEarlierKernels();
}

__device__ inline int64_t GlobalThread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;  // Consecutive blocks that run together, from sm_90 on.
};

inline Grid ThreadForEach(int64_t count) {
  constexpr int kThreads = 256;
  return {CeilDiv(count, kThreads), kThreads};
}

// An empty grid does nothing.
template <auto kKernel, typename... Args>
cudaError_t Launch(const Queue& queue, const Grid& grid, const Args&... args) {
  if (grid.blocks == 0) return cudaSuccess;

  static std::atomic<uint64_t> configured_devices = 0;
  const uint64_t device_bit = queue.device < 64 ? 1ULL << queue.device : 0;
  if ((configured_devices & device_bit) == 0) {
    cudaFuncAttributes kernel = {};
    cudaError_t status = cudaFuncGetAttributes(&kernel, kKernel);
    if (status != cudaSuccess) return status;
    // All that the card allows, since later launches may ask for more.
    status = cudaFuncSetAttribute(
        kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
        std::max(
            grid.shared_bytes,
            queue.max_shared_bytes - static_cast<int>(kernel.sharedSizeBytes)));
    if (status != cudaSuccess) return status;
    // Kernels share a multiprocessor only if they divide its memory alike.
    status = cudaFuncSetAttribute(
        kKernel, cudaFuncAttributePreferredSharedMemoryCarveout,
        cudaSharedmemCarveoutMaxShared);
    if (status != cudaSuccess) return status;
    configured_devices |= device_bit;
  }

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (queue.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster),
                                          1, 1};
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = queue.stream;
  config.attrs = attributes;
  config.numAttrs = count;
  return cudaLaunchKernelEx(&config, kKernel, args...);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_LAUNCH_CUH_
