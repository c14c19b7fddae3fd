// ExpertOps on a GPU: checks each call's arguments, and passes it on.
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/experts/mix.h"
#include "kernels/cuda/experts/weights.h"
#include "kernels/cuda/quantized/block_scaled_trial.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {
namespace {

class CudaExpertOps final : public ExpertOps {
 public:
  explicit CudaExpertOps(Backend& backend) : backend_(backend) {}

  std::string Unsupported(const ExpertShape& shape,
                          const Routing& routing) const override {
    if (std::string cause = Malformed(shape, routing); !cause.empty()) {
      return cause;
    }
    const std::string needs = "the CUDA back end needs ";
    if (shape.dtype != DType::kBFloat16) {
      return needs + "dtype bfloat16, not " + std::string(NameOf(shape.dtype));
    }
    if (shape.experts > kMaxExperts) {
      return needs + "at most " + std::to_string(kMaxExperts) +
             " experts, not " + std::to_string(shape.experts);
    }
    if (shape.top_k > kMaxExpertsPerRow) {
      return needs + "at most " + std::to_string(kMaxExpertsPerRow) +
             " experts for a token, not " + std::to_string(shape.top_k);
    }
    for (const int32_t size : {shape.hidden, shape.intermediate}) {
      if (size % kChunk == 0) continue;
      return needs + "experts whose sizes are multiples of 8, not " +
             std::to_string(size);
    }
    return "";
  }

  std::unique_ptr<ExpertWeights> NewWeights(const ExpertShape& shape) override {
    if (!Admit(Unsupported(shape, {})) || !backend_.Ready()) return nullptr;
    const auto [entry, first] = block_scaled_.try_emplace(shape.encoding);
    if (first) entry->second = TryBlockScaled(backend_, shape.encoding);
    auto weights =
        std::make_unique<CudaExpertWeights>(shape, entry->second, backend_);
    return backend_.failure.ok() ? std::move(weights) : nullptr;
  }

  void Route(Rows logits, const int32_t* row_seats, int32_t top_k,
             const Routing& routing, Routes routes) override {
    Admit(logits.dtype != DType::kFloat32
              ? "Route needs float32 logits"
              : Unsupported(
                    {DType::kBFloat16, logits.cols, top_k, kChunk, kChunk},
                    routing));
    backend_.Run("Route", true, [&] {
      return LaunchRoute(backend_.queue, logits, row_seats, top_k, routing,
                         routes);
    });
  }

  void MixExperts(const ExpertWeights& weights, const MixArgs& args) override {
    if (!Admit(weights.Refusal(args)) || args.x.rows == 0) return;
    const auto& own = static_cast<const CudaExpertWeights&>(weights);
    const bool well_formed =
        IsChunked(args.x) && IsAligned(args.out) && IsAligned(args.workspace) &&
        (args.shared.data == nullptr || IsChunked(args.shared));
    backend_.Run("MixExperts", well_formed,
                 [&] { return QueueMix(backend_.queue, own, args); });
  }

 private:
  // Fails the device unless `refusal` is empty.
  bool Admit(const std::string& refusal) {
    return refusal.empty() || backend_.failure.Set(refusal);
  }

  Backend& backend_;
  std::map<Encoding, bool> block_scaled_;  // What TryBlockScaled found.
};

}  // namespace

std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend) {
  return std::make_unique<CudaExpertOps>(backend);
}

}  // namespace baton::kernels::cuda
