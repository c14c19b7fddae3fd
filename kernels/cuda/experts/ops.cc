#include "kernels/cuda/backend.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {
namespace {

constexpr char kRefusal[] = "the CUDA back end has no mixture-of-experts";

class CudaExpertOps final : public ExpertOps {
 public:
  explicit CudaExpertOps(Backend& backend) : failure_(backend.failure) {}

  std::string Unsupported(const ExpertShape&, const Routing&) const override {
    return kRefusal;
  }
  std::unique_ptr<ExpertWeights> NewWeights(const ExpertShape&) override {
    failure_.Set(kRefusal);
    return nullptr;
  }
  void Route(Rows, const int32_t*, int32_t, const Routing&, Routes) override {
    failure_.Set(kRefusal);
  }
  void MixExperts(const ExpertWeights&, const MixArgs&) override {
    failure_.Set(kRefusal);
  }

 private:
  Failure& failure_;
};

}  // namespace

std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend) {
  return std::make_unique<CudaExpertOps>(backend);
}

}  // namespace baton::kernels::cuda
