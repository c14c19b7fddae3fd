// Decides whether experts use sm_100's block-scaled products.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_BLOCK_SCALED_TRIAL_H_
#define BATON_KERNELS_CUDA_QUANTIZED_BLOCK_SCALED_TRIAL_H_

#include "kernels/cuda/backend.h"
#include "kernels/host_matrix.h"

namespace baton::kernels::cuda {

// True if the GPU has them for `encoding`, BATON_BLOCK_SCALED is not 0, and a
// small random layer then agrees with the portable path and gives the same bits
// in a small batch as in a large one. Blocks while it tries. The outcome of a
// trial is added to the device's numerics; one that faults fails the device.
bool TryBlockScaled(Backend& backend, Encoding encoding);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_BLOCK_SCALED_TRIAL_H_
