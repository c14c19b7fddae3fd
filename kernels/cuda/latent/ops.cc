#include "kernels/cuda/backend.h"
#include "kernels/latent_ops.h"

namespace baton::kernels::cuda {

std::unique_ptr<LatentOps> MakeLatentOps(Backend&) { return nullptr; }

}  // namespace baton::kernels::cuda
