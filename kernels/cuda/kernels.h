// The kernels that keep no state. Each call queues one, with the meaning that
// ops.h gives it. The caller has checked types and alignment.
#ifndef BATON_KERNELS_CUDA_KERNELS_H_
#define BATON_KERNELS_CUDA_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/ops.h"

namespace baton::kernels::cuda {

// Fails if the build has no code for the calling thread's device. Otherwise
// sets the `overlap` and `warpgroups` of `queue`, which depend on that code.
cudaError_t FindKernelImage(Queue& queue);

cudaError_t LaunchScatter(const Queue& queue, const Patch* patches,
                          int32_t count, int32_t* target);
cudaError_t LaunchBeginStep(const Queue& queue, const Batch& batch);
cudaError_t LaunchEmbed(const Queue& queue, const Batch& batch, Rows embeddings,
                        Rows out);
cudaError_t LaunchGatherRows(const Queue& queue, Rows from,
                             const int32_t* indices, Rows out);

// An EAGLE-3 drafter may norm three of the target's states as one row.
inline constexpr int32_t kMaxNormWidth = 3 * 8192;
cudaError_t LaunchAddRmsNorm(const Queue& queue, Rows delta, Rows residual,
                             const float* weight, float eps, Rows out);

constexpr bool SupportsRotaryDim(int32_t rotary_dim, int32_t head_dim) {
  return rotary_dim % (2 * kChunk) == 0 && rotary_dim <= head_dim;
}
cudaError_t LaunchRopeAndStore(const Queue& queue, const Batch& batch,
                               const RopeArgs& args, const KvCache& cache);

// `scratch` holds at least one row of logits.
cudaError_t LaunchSample(const Queue& queue, const Batch& batch,
                         const SampleArgs& args, Scratch scratch);

// In these two, the lists of pages are device memory too. The first adds each
// slice's checksum to its sum.
cudaError_t LaunchChecksum(const Queue& queue, const PageSlices& slices,
                           uint64_t* sums);
cudaError_t LaunchCopyPages(const Queue& queue, const PageSlices& from,
                            const PageSlices& to);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_KERNELS_H_
