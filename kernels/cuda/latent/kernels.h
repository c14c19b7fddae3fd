// The kernels behind LatentOps. Callers have checked the arguments.
#ifndef BATON_KERNELS_CUDA_LATENT_KERNELS_H_
#define BATON_KERNELS_CUDA_LATENT_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/latent_ops.h"

namespace baton::kernels::cuda {

// A warp holds a whole token.
inline constexpr int kMaxLatentRank = 512;
inline constexpr int kMaxLatentRopeDim = 256;

// The one size of token that the warpgroup kernel takes.
inline constexpr int kTunedRank = 512;
inline constexpr int kTunedRopeDim = 64;

cudaError_t LaunchStoreLatents(const Queue& queue, const Batch& batch,
                               const LatentStoreArgs& args,
                               const LatentCache& cache);

// Each writes its own part of every head in `out`.
cudaError_t LaunchRotateLatentQueries(const Queue& queue, const Batch& batch,
                                      const LatentShape& shape, Rows q,
                                      const LatentRope& rope, Rows out);
cudaError_t LaunchAbsorbQueries(const Queue& queue, const LatentShape& shape,
                                Rows q, Rows up, Rows out);

cudaError_t LaunchExpandValues(const Queue& queue, const LatentShape& shape,
                               Rows x, Rows up, Rows out);

cudaError_t LaunchKeepOwnKeys(const Queue& queue, int32_t rows,
                              const DealtSlots& dealt, int32_t* selection,
                              int32_t top_k, int32_t* counts);

// Attention takes its batch from InOwnSlots.
//
// For any size and card, without tensor cores.
cudaError_t LaunchGeneralLatentAttention(const Queue& queue, const Batch& batch,
                                         const LatentAttendArgs& args,
                                         const LatentCache& cache);

// These need Queue::warpgroups.
size_t WarpgroupLatentWorkspaceBytes(const Queue& queue, int32_t heads,
                                     int32_t rows);
cudaError_t LaunchWarpgroupLatentAttention(const Queue& queue,
                                           const Batch& batch,
                                           const LatentAttendArgs& args,
                                           const LatentCache& cache);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_LATENT_KERNELS_H_
