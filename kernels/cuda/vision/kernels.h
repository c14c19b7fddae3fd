// The kernels behind VisionOps. Each call queues one.
//
// A head of PatchHeads is [patch / 8][element / 8][patch % 8][element % 8], and
// its padding is zeros. Tensor cores read those 8x8 blocks from shared memory
// as they are, plain or transposed, so a tile of patches is one straight copy.
#ifndef BATON_KERNELS_CUDA_VISION_KERNELS_H_
#define BATON_KERNELS_CUDA_VISION_KERNELS_H_

#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cuda::vision {

inline constexpr int32_t kMaxWidth = 4096;
inline constexpr int32_t kMaxHeadDim = 128;
inline constexpr int32_t kMaxWarpgroupHeadDim = 80;

cudaError_t LaunchCutPatches(const Queue& queue, const Pixels& pixels,
                             const PatchFormat& format, const PatchGrid& grid,
                             int32_t first, Rows out);
cudaError_t LaunchAddPositions(const Queue& queue, const PositionTable& table,
                               const PatchGrid& grid, int32_t first, Rows rows);
cudaError_t LaunchPlaceImages(const Queue& queue, const Batch& batch,
                              Rows embeddings);

cudaError_t LaunchAddNorm(const Queue& queue, const Sums& delta,
                          const Norm& delta_norm, Rows residual,
                          const Norm& norm, const Clip& clip, Rows out);
cudaError_t LaunchActivate(const Queue& queue, const Sums& x, Gelu gelu,
                           const Sums& up, const Clip& clip, Rows out);
cudaError_t LaunchPool(const Queue& queue, Rows rows, const Pooling& pooling,
                       Rows out);

cudaError_t LaunchStoreHeads(const Queue& queue, const StoreHeadsArgs& args,
                             int32_t first, const PatchHeads& heads);

cudaError_t LaunchWarpAttention(const Queue& queue, const PatchHeads& heads,
                                float scale, const Clip& clip, Rows out);
// Needs Queue::warpgroups.
cudaError_t LaunchWarpgroupAttention(const Queue& queue,
                                     const PatchHeads& heads, float scale,
                                     const Clip& clip, Rows out);

}  // namespace baton::kernels::cuda::vision

#endif  // BATON_KERNELS_CUDA_VISION_KERNELS_H_
