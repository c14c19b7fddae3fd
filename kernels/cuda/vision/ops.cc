#include "kernels/cuda/backend.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cuda {

std::unique_ptr<VisionOps> MakeVisionOps(Backend&) {
  return std::make_unique<VisionOps>();
}

}  // namespace baton::kernels::cuda
