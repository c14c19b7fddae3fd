// The ops of expert_ops.h as blocking functions, like those of ../kernels.h.
#ifndef BATON_KERNELS_CPU_EXPERTS_KERNELS_H_
#define BATON_KERNELS_CPU_EXPERTS_KERNELS_H_

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cpu {

// Both are null until it is loaded.
struct Expert {
  std::unique_ptr<CpuMatrix> gate_up;
  std::unique_ptr<CpuMatrix> down;
};

void Route(Context& context, Rows logits, const int32_t* row_seats,
           int32_t top_k, const Routing& routing, Routes routes);
void MixExperts(Context& context, const ExpertShape& shape,
                std::span<const Expert> experts, const MixArgs& args);

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_EXPERTS_KERNELS_H_
