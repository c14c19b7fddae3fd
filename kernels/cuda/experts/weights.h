// One layer's experts on a GPU. Used as its Device is.
#ifndef BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_
#define BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_

#include <cstdint>
#include <string>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {

template <typename Weights>
struct Projections {
  Weights gate_up;
  Weights down;
};

class CudaExpertWeights final : public ExpertWeights {
 public:
  // Fails `backend`, which must outlive this, if memory runs out.
  CudaExpertWeights(const ExpertShape& shape, bool block_scaled,
                    Backend& backend);

  bool is_quantized() const { return shape().encoding != Encoding::kPlain; }
  const Projections<PackedWeights>& plain() const { return plain_; }
  const Projections<QuantizedWeights>& quantized() const { return quantized_; }

 private:
  bool Store(int32_t index, const HostExpert& expert) override;
  void StorePlain(int32_t index, const HostExpert& expert);
  template <typename Weights>
  void Allocate(Projections<Weights>& projections);
  void Fail(const std::string& cause) override { backend_.failure.Set(cause); }

  Backend& backend_;
  // Only one of these has memory.
  Projections<PackedWeights> plain_;
  Projections<QuantizedWeights> quantized_;
  Buffer memory_;
  // A plain expert's matrices before they are packed. Kept only while loading.
  Buffer staging_;
  int32_t stored_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_WEIGHTS_H_
