#include "kernels/collective_ops.h"
#include "kernels/cuda/backend.h"

namespace baton::kernels::cuda {

std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend&) {
  return std::make_unique<CollectiveOps>();
}

}  // namespace baton::kernels::cuda
