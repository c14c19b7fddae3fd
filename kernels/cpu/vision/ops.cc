#include "kernels/cpu/backend.h"
#include "kernels/vision_ops.h"

namespace baton::kernels::cpu {

std::unique_ptr<VisionOps> MakeVisionOps(Backend&) {
  return std::make_unique<VisionOps>();
}

}  // namespace baton::kernels::cpu
