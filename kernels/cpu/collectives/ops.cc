#include "kernels/collective_ops.h"
#include "kernels/cpu/backend.h"

namespace baton::kernels::cpu {

std::unique_ptr<CollectiveOps> MakeCollectiveOps(Backend&) {
  return std::make_unique<CollectiveOps>();
}

}  // namespace baton::kernels::cpu
