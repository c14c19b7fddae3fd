// ExpertOps on a GPU: checks each call's arguments, and divides the workspace.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/experts/weights.h"
#include "kernels/expert_ops.h"

namespace baton::kernels::cuda {
namespace {

struct Workspace {
  ExpertPlan plan;
  PackedSlots inputs;
  PackedSlots gated;
  Rows results;  // Where the inputs were.
};

// Stays within ExpertWorkspaceBytes.
Workspace Divide(const CudaExpertWeights& weights, int32_t rows, void* memory) {
  const ExpertShape& shape = weights.shape();
  const int32_t pairs = rows * shape.top_k;
  const int32_t busy_experts = std::min(shape.held_count(), pairs);
  const int32_t slots = pairs + busy_experts * (kSlotAlignment - 1);
  Workspace parts;
  parts.plan.tile_slots = TileSlotsFor(rows);
  parts.inputs = {static_cast<std::byte*>(memory), slots};
  parts.results = {memory, DType::kBFloat16, slots, shape.hidden, shape.hidden};
  parts.gated = {parts.inputs.Step(weights.gate_up().steps), slots};
  parts.plan.tiles =
      reinterpret_cast<ExpertTile*>(parts.gated.Step(weights.down().steps));
  parts.plan.slot_of_pair = reinterpret_cast<int32_t*>(
      parts.plan.tiles + busy_experts + pairs / parts.plan.tile_slots);
  parts.plan.tile_count = parts.plan.slot_of_pair + pairs;
  return parts;
}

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
    auto weights = std::make_unique<CudaExpertWeights>(shape, backend_);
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
    const Queue& queue = backend_.queue;
    const Workspace parts = Divide(own, args.x.rows, args.workspace);
    const bool well_formed =
        IsChunked(args.x) && IsAligned(args.out) && IsAligned(args.workspace) &&
        (args.shared.data == nullptr || IsChunked(args.shared));
    backend_.Run("MixExperts", well_formed, [&] {
      cudaError_t status =
          LaunchDispatch(queue, own.shape(), args.x, args.routes.experts,
                         parts.plan, parts.inputs);
      if (status != cudaSuccess) return status;
      status = LaunchExpertProduct(queue, {.plan = parts.plan,
                                           .weights = own.gate_up(),
                                           .inputs = parts.inputs,
                                           .gating = args.gating,
                                           .gated = parts.gated});
      if (status != cudaSuccess) return status;
      status = LaunchExpertProduct(queue, {.plan = parts.plan,
                                           .weights = own.down(),
                                           .inputs = parts.gated,
                                           .results = parts.results});
      if (status != cudaSuccess) return status;
      return LaunchCombine(queue, args, own.shape().top_k,
                           parts.plan.slot_of_pair, parts.results);
    });
  }

 private:
  // Fails the device unless `refusal` is empty.
  bool Admit(const std::string& refusal) {
    return refusal.empty() || backend_.failure.Set(refusal);
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<ExpertOps> MakeExpertOps(Backend& backend) {
  return std::make_unique<CudaExpertOps>(backend);
}

}  // namespace baton::kernels::cuda
