#include "kernels/cuda/experts/weights.h"

#include <cstddef>

namespace baton::kernels::cuda {

template <typename Weights>
void CudaExpertWeights::Allocate(Projections<Weights>& projections) {
  auto& [gate_up, down] = projections;
  const int32_t held = shape().held_count();
  const size_t bytes = held * (gate_up.expert_bytes() + down.expert_bytes());
  memory_ = AllocateOnDevice(bytes);
  if (memory_ == nullptr) {
    return Fail("out of GPU memory for the " + std::to_string(bytes) +
                " bytes of a layer's " + std::to_string(held) + " experts");
  }
  gate_up.data = static_cast<std::byte*>(memory_.get());
  down.data = gate_up.data + held * gate_up.expert_bytes();
  if (!is_quantized()) return;
  backend_.failure.Check(
      cudaMemsetAsync(memory_.get(), 0, bytes, backend_.queue.stream),
      "making room for experts");
}

CudaExpertWeights::CudaExpertWeights(const ExpertShape& shape,
                                     bool block_scaled, Backend& backend)
    : ExpertWeights(shape),
      backend_(backend),
      plain_{{.panels = CeilDiv(shape.intermediate, kPanelLines / 2),
              .steps = CeilDiv(shape.hidden, kLineCols),
              .gated = true},
             {.panels = CeilDiv(shape.hidden, kPanelLines),
              .steps = CeilDiv(shape.intermediate, kLineCols)}},
      quantized_{QuantizedWeights::For(shape.encoding, 2 * shape.intermediate,
                                       shape.hidden, /*gated=*/true),
                 QuantizedWeights::For(shape.encoding, shape.hidden,
                                       shape.intermediate)} {
  if (is_quantized()) {
    quantized_.gate_up.block_scaled = block_scaled;
    quantized_.down.block_scaled = block_scaled;
    Allocate(quantized_);
  } else {
    Allocate(plain_);
  }
}

bool CudaExpertWeights::Store(int32_t index, const HostExpert& expert) {
  if (!backend_.Ready()) return false;
  if (is_quantized()) {
    backend_.matrices.Pack(expert.gate, quantized_.gate_up, index, 0);
    backend_.matrices.Pack(expert.up, quantized_.gate_up, index, 8);
    backend_.matrices.Pack(expert.down, quantized_.down, index, 0);
  } else {
    StorePlain(index, expert);
  }
  if (++stored_ >= shape().held_count()) {
    backend_.failure.Check(cudaStreamSynchronize(backend_.queue.stream),
                           "loading an expert");
    staging_.reset();
  }
  return backend_.failure.ok();
}

void CudaExpertWeights::StorePlain(int32_t index, const HostExpert& expert) {
  const int32_t hidden = shape().hidden;
  const int32_t intermediate = shape().intermediate;
  const size_t matrix_bytes = SizeOf(DType::kBFloat16) * hidden * intermediate;
  if (staging_ == nullptr) staging_ = AllocateOnDevice(2 * matrix_bytes);
  if (staging_ == nullptr) {
    return Fail("out of GPU memory for loading an expert");
  }
  auto* staged = static_cast<std::byte*>(staging_.get());
  const auto pack = [&](int32_t rows, int32_t cols, const PackedWeights& to) {
    backend_.failure.Check(
        LaunchPackExpert(backend_.queue,
                         {staged, DType::kBFloat16, rows, cols, cols}, to,
                         index),
        "loading an expert");
  };

  backend_.matrices.Upload(expert.gate, staged);
  backend_.matrices.Upload(expert.up, staged + matrix_bytes);
  pack(2 * intermediate, hidden, plain_.gate_up);
  backend_.matrices.Upload(expert.down, staged);
  pack(hidden, intermediate, plain_.down);
}

}  // namespace baton::kernels::cuda
