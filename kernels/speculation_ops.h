#ifndef BATON_KERNELS_SPECULATION_OPS_H_
#define BATON_KERNELS_SPECULATION_OPS_H_

#include "kernels/batch.h"

namespace baton::kernels {

inline constexpr int32_t kMaxDrafts = 16;

class SpeculationOps {
 public:
  virtual ~SpeculationOps() = default;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_SPECULATION_OPS_H_
