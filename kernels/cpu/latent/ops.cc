#include "kernels/cpu/backend.h"
#include "kernels/latent_ops.h"

namespace baton::kernels::cpu {

std::unique_ptr<LatentOps> MakeLatentOps(Backend&) { return nullptr; }

}  // namespace baton::kernels::cpu
