#include "kernels/cpu/backend.h"
#include "kernels/speculation_ops.h"

namespace baton::kernels::cpu {

std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend&) {
  return std::make_unique<SpeculationOps>();
}

}  // namespace baton::kernels::cpu
