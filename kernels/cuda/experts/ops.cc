#include "kernels/cuda/backend.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {

std::unique_ptr<ExpertOps> MakeExpertOps(Backend&) {
  return std::make_unique<ExpertOps>();
}

}  // namespace baton::kernels::cuda
