// Runs one layer's experts: divides the workspace, and queues the kernels.
#ifndef BATON_KERNELS_CUDA_EXPERTS_MIX_H_
#define BATON_KERNELS_CUDA_EXPERTS_MIX_H_

#include "kernels/cuda/experts/weights.h"
#include "kernels/cuda/runtime.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {

// ExpertOps::MixExperts, once its arguments are checked.
cudaError_t QueueMix(const Queue& queue, const CudaExpertWeights& weights,
                     const MixArgs& args);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_MIX_H_
