#ifndef BATON_KERNELS_LATENT_OPS_H_
#define BATON_KERNELS_LATENT_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

class LatentOps {
 public:
  virtual ~LatentOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_LATENT_OPS_H_
