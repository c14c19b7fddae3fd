#include "kernels/cuda/experts/weights.h"

#include <cstddef>

namespace baton::kernels::cuda {

CudaExpertWeights::CudaExpertWeights(const ExpertShape& shape, Backend& backend)
    : ExpertWeights(shape),
      backend_(backend),
      gate_up_{.panels = CeilDiv(shape.intermediate, kPanelLines / 2),
               .steps = CeilDiv(shape.hidden, kLineCols),
               .gated = true},
      down_{.panels = CeilDiv(shape.hidden, kPanelLines),
            .steps = CeilDiv(shape.intermediate, kLineCols)} {
  const size_t bytes =
      shape.held_count() * (gate_up_.expert_bytes() + down_.expert_bytes());
  memory_ = AllocateOnDevice(bytes);
  if (memory_ == nullptr) {
    backend.failure.Set("out of GPU memory for the " + std::to_string(bytes) +
                        " bytes of a layer's " +
                        std::to_string(shape.held_count()) + " experts");
    return;
  }
  gate_up_.data = static_cast<std::byte*>(memory_.get());
  down_.data = gate_up_.data + shape.held_count() * gate_up_.expert_bytes();
}

bool CudaExpertWeights::Store(int32_t index, const HostExpert& expert) {
  if (!backend_.Ready()) return false;
  const int32_t hidden = shape().hidden;
  const int32_t intermediate = shape().intermediate;
  const size_t matrix_bytes = SizeOf(DType::kBFloat16) * hidden * intermediate;
  if (staging_ == nullptr) staging_ = AllocateOnDevice(2 * matrix_bytes);
  if (staging_ == nullptr) {
    return backend_.failure.Set("out of GPU memory for loading an expert");
  }
  auto* staged = static_cast<std::byte*>(staging_.get());
  const auto check = [&](cudaError_t status) {
    backend_.failure.Check(status, "loading an expert");
  };
  const auto pack = [&](int32_t rows, int32_t cols, const PackedWeights& to) {
    check(LaunchPackExpert(backend_.queue,
                           {staged, DType::kBFloat16, rows, cols, cols}, to,
                           index));
  };

  backend_.matrices.Upload(expert.gate, staged);
  backend_.matrices.Upload(expert.up, staged + matrix_bytes);
  pack(2 * intermediate, hidden, gate_up_);
  backend_.matrices.Upload(expert.down, staged);
  pack(hidden, intermediate, down_);
  if (++stored_ >= shape().held_count()) {
    check(cudaStreamSynchronize(backend_.queue.stream));
    staging_.reset();
  }
  return backend_.failure.ok();
}

}  // namespace baton::kernels::cuda
