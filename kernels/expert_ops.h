#ifndef BATON_KERNELS_EXPERT_OPS_H_
#define BATON_KERNELS_EXPERT_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

class ExpertOps {
 public:
  virtual ~ExpertOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_EXPERT_OPS_H_
