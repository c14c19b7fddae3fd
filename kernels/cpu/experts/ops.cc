#include "kernels/cpu/backend.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cpu {

std::unique_ptr<ExpertOps> MakeExpertOps(Backend&) {
  return std::make_unique<ExpertOps>();
}

}  // namespace baton::kernels::cpu
