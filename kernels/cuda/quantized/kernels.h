// The kernels behind quantised products, dense or routed, and their layouts,
// which extend those of ../experts/kernels.h. Each Launch call queues one.
//
// A step is 128 inputs. With FP8 weights, each row's inputs are quantised step
// by step; the tensor cores sum one step, and the steps' sums are scaled and
// added in float32, first to last. Four-bit weights become bfloat16 in
// registers, and an output is one chain of tensor-core steps. That is the
// portable path; block_scaled.cu has another, for experts on sm_100.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_KERNELS_H_
#define BATON_KERNELS_CUDA_QUANTIZED_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/runtime.h"
#include "kernels/host_matrix.h"

namespace baton::kernels::cuda {

inline constexpr int kStepCols = kFp8Block;

// A panel's step in FP8: its lines, then a float for each 8 of them, padded.
inline constexpr int kFp8StepBytes = kPanelStepBytes + kLineBytes;
// In four bits: 64 bytes for each row, then 16 bits of scales for each 32
// weights. four_bit_codes.cuh has the details.
inline constexpr int kFourBitCodeBytes = kPanelStepBytes / 2;
inline constexpr int kFourBitStepBytes = kFourBitCodeBytes / 8 * 9;
// The largest MXFP4 scale that can be packed is 2 to this power.
inline constexpr int kMaxFp4Exponent = 9;

// [expert][panel][step], padded with zeros, where a dense matrix is one expert.
// If gated, 8 gates alternate with their ups.
struct QuantizedWeights {
  static constexpr QuantizedWeights For(Encoding encoding, int32_t rows,
                                        int32_t cols, bool gated = false) {
    return {.encoding = encoding,
            .gated = gated,
            .panels = CeilDiv(rows, kPanelLines),
            .steps = CeilDiv(cols, kStepCols)};
  }

  constexpr int step_bytes() const {
    return encoding == Encoding::kFp8 ? kFp8StepBytes : kFourBitStepBytes;
  }
  // A panel ends with a float for each row, which scales its finished sums.
  constexpr int64_t panel_bytes() const {
    return int64_t{steps} * step_bytes() + kPanelLines * sizeof(float);
  }
  constexpr size_t expert_bytes() const { return panels * panel_bytes(); }
  constexpr std::byte* Step(int expert, int panel, int step) const {
    return data + (int64_t{expert} * panels + panel) * panel_bytes() +
           int64_t{step} * step_bytes();
  }
  BATON_PORTABLE float* RowScales(int expert, int panel) const {
    return reinterpret_cast<float*>(Step(expert, panel, steps));
  }

  std::byte* data = nullptr;
  Encoding encoding = Encoding::kPlain;
  bool gated = false;
  // Whether they are for LaunchBlockScaledProduct. FP4 is then laid out as
  // fp4_blocks.cuh says, in as many bytes.
  bool block_scaled = false;
  int32_t panels = 0;
  int32_t steps = 0;
};

// Codes and scales in device memory, with rows side by side.
struct StagedWeights {
  const std::byte* codes = nullptr;
  int32_t rows = 0;
  int32_t cols = 0;
  Scales scales;
};

// `to` starts as zeros. `first_line` is a multiple of 8: if gated, 0 or 8.
cudaError_t LaunchPackWeights(const Queue& queue, const StagedWeights& from,
                              const QuantizedWeights& to, int32_t expert,
                              int32_t first_line);

// Room for the inputs of `weights` at `memory`. `slots` is a multiple of 8.
PackedSlots SlotsFor(const QuantizedWeights& weights, int32_t slots,
                     void* memory);
constexpr size_t SlotBytes(const QuantizedWeights& weights) {
  return weights.steps * (weights.encoding == Encoding::kFp8
                              ? kLineBytes + sizeof(float)
                              : size_t{2} * kLineBytes);
}

// Row i of `x` goes to slot i, as far as `plan` has slots. If `dense`, the plan
// is written first, for one expert that takes every row.
cudaError_t LaunchPackInputs(const Queue& queue, Rows x, const ExpertPlan& plan,
                             bool dense, const PackedSlots& to);

// The values that a plan's tile_slots may have. Neither changes a result.
inline constexpr int kNarrowTileSlots = 32;
inline constexpr int kWideTileSlots = 128;

struct QuantizedProduct {
  QuantizedWeights weights;
  PackedSlots inputs;
  Rows out;  // A row for each slot.
  const float* bias = nullptr;
  Gating gating;
  // If set, gated outputs go here instead, as the inputs of four-bit weights on
  // the portable path. They must be whole steps.
  PackedSlots gated;
};

// Gated weights take no bias, and write whole chunks.
cudaError_t LaunchQuantizedProduct(const Queue& queue,
                                   const QuantizedProduct& product,
                                   const ExpertPlan& plan);

// Whether this GPU and build have LaunchBlockScaledProduct, which is
// LaunchQuantizedProduct for FP8 or FP4 weights that are `block_scaled`.
bool HasBlockScaledProduct();
cudaError_t LaunchBlockScaledProduct(const Queue& queue,
                                     const QuantizedProduct& product,
                                     const ExpertPlan& plan);

// LaunchQuantizedProduct's bits for dense FP8 weights, from smaller tiles that
// fill the card when there are few rows. If `gated` the weights are [gate; up],
// with a multiple of 8 rows each. Up to kMaxFusedRows rows are read from `x`,
// and more from product.inputs.
inline constexpr int kMaxFusedRows = 4;
cudaError_t LaunchFewRows(const Queue& queue, const QuantizedProduct& product,
                          Rows x, bool gated);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_KERNELS_H_
