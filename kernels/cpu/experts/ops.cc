#include <memory>
#include <string>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/experts/kernels.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cpu {
namespace {

class CpuExpertWeights final : public ExpertWeights {
 public:
  CpuExpertWeights(const ExpertShape& shape, Stream& stream)
      : ExpertWeights(shape), stream_(stream), experts_(shape.held_count()) {}

  const std::vector<Expert>& experts() const { return experts_; }

 private:
  bool Store(int32_t index, const HostExpert& expert) override {
    const HostMatrix gate_up[] = {expert.gate, expert.up};
    std::string error;
    experts_[index] = {
        CpuMatrix::Load(gate_up, shape().dtype, error),
        CpuMatrix::Load({&expert.down, 1}, shape().dtype, error)};
    if (!error.empty()) Fail(error);
    return error.empty();
  }

  void Fail(const std::string& cause) override { stream_.Fail(cause); }

  Stream& stream_;
  std::vector<Expert> experts_;
};

class CpuExpertOps final : public ExpertOps {
 public:
  explicit CpuExpertOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const ExpertShape& shape,
                          const Routing& routing) const override {
    return Malformed(shape, routing);
  }

  std::unique_ptr<ExpertWeights> NewWeights(const ExpertShape& shape) override {
    if (const std::string cause = Unsupported(shape, {}); !cause.empty()) {
      backend_.stream.Fail(cause);
      return nullptr;
    }
    return std::make_unique<CpuExpertWeights>(shape, backend_.stream);
  }

  void Route(Rows logits, const int32_t* row_seats, int32_t top_k,
             const Routing& routing, Routes routes) override {
    backend_.Queue([=, &context = backend_.context] {
      cpu::Route(context, logits, row_seats, top_k, routing, routes);
    });
  }

  void MixExperts(const ExpertWeights& weights, const MixArgs& args) override {
    if (const std::string cause = weights.Refusal(args); !cause.empty()) {
      return backend_.stream.Fail(cause);
    }
    const auto& own = static_cast<const CpuExpertWeights&>(weights);
    backend_.Queue([args, &own, &context = backend_.context] {
      cpu::MixExperts(context, own.shape(), own.experts(), args);
    });
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend) {
  return std::make_unique<CpuExpertOps>(backend);
}

}  // namespace baton::kernels::cpu
