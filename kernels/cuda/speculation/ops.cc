#include "kernels/cuda/backend.h"
#include "kernels/speculation_ops.h"

namespace baton::kernels::cuda {

std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend&) {
  return std::make_unique<SpeculationOps>();
}

}  // namespace baton::kernels::cuda
