// One layer's experts on a GPU. Used as its Device is.
#ifndef BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_
#define BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_

#include <cstdint>
#include <string>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {

class CudaExpertWeights final : public ExpertWeights {
 public:
  // Fails `backend`, which must outlive this, if memory runs out.
  CudaExpertWeights(const ExpertShape& shape, Backend& backend);

  const PackedWeights& gate_up() const { return gate_up_; }
  const PackedWeights& down() const { return down_; }

 private:
  bool Store(int32_t index, const HostExpert& expert) override;
  void Fail(const std::string& cause) override { backend_.failure.Set(cause); }

  Backend& backend_;
  PackedWeights gate_up_;
  PackedWeights down_;
  Buffer memory_;
  // An expert's matrices before they are packed. Kept only while loading.
  Buffer staging_;
  int32_t stored_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_
