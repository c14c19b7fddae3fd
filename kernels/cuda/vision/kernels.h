// The kernels behind VisionOps. Each call queues one.
#ifndef BATON_KERNELS_CUDA_VISION_KERNELS_H_
#define BATON_KERNELS_CUDA_VISION_KERNELS_H_

#include "kernels/cuda/runtime.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cuda {

cudaError_t LaunchPlaceImages(const Queue& queue, const Batch& batch,
                              Rows embeddings);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_VISION_KERNELS_H_
