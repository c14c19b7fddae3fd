// Rearranges a checkpoint's codes and scales as QuantizedWeights. A thread
// takes 32 weights.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized/four_bit_codes.cuh"
#include "kernels/cuda/quantized/fp4_blocks.cuh"
#include "kernels/weight_codec.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kRunCols = 32;
constexpr int kStepRuns = kStepCols / kRunCols;

struct Run {
  int row;  // These two are in the source.
  int col;
  int line;  // In its panel.
  std::byte* step;
};

// Each returns the row's scale.
__device__ float PackFp8(const StagedWeights& from, const Run& run) {
  const Scales& scales = from.scales;
  const std::byte* codes = from.codes + int64_t{run.row} * from.cols;
  for (int col = run.col; col < min(run.col + kRunCols, from.cols); col += 8) {
    *reinterpret_cast<uint2*>(
        run.step + OffsetInLines(run.line, col % kStepCols / 16) + col % 16) =
        *reinterpret_cast<const uint2*>(codes + col);
  }
  const bool whole_row = scales.col_offset + from.cols <= scales.block_cols;
  const float scale = ScaleAt(scales, run.row, run.col);
  if (run.line % 8 == 0 && run.col % kStepCols == 0) {
    reinterpret_cast<float*>(run.step + kPanelStepBytes)[run.line / 8] =
        whole_row ? 1 : scale;
  }
  return whole_row ? scale * scales.global : scales.global;
}

__device__ float PackFourBits(const StagedWeights& from, Encoding encoding,
                              const Run& run) {
  const auto* words = reinterpret_cast<const uint32_t*>(from.codes) +
                      (int64_t{run.row} * from.cols + run.col) / 8;
  const int quarter = run.col % kStepCols / kRunCols;
  auto* packed = reinterpret_cast<uint32_t*>(run.step) +
                 (run.line * kStepRuns + quarter) * 4;
  const bool int4 = encoding == Encoding::kInt4;
  uint32_t scale_bits = 0;
  for (int i = 0; i < 4 && run.col + 8 * i < from.cols; ++i) {
    uint32_t word = words[i];
    const float scale = ScaleAt(from.scales, run.row, run.col + 8 * i);
    if (encoding == Encoding::kNvFp4) {
      // A byte has no room for these scales, so the codes stand in.
      if (scale < 0) word ^= 0x88888888;
      if (scale == 0) word = 0;
      scale_bits |= ScaleToByte(ToBFloat16(scale * kFp4ScaleFactor))
                    << i / 2 * 8;
    } else {
      scale_bits =
          ToBFloat16(scale * (int4 ? kInt4ScaleFactor : kFp4ScaleFactor));
    }
    uint32_t bits = 0;
    for (int j = 0; j < 8; ++j) {
      bits |= PlaceCode(encoding, word >> 4 * j & 15, j);
    }
    packed[i] = bits;
  }
  // The lane that multiplies them finds both its rows' scales in one word.
  const int thread = run.line / 16 * kWarpSize + run.line % 8 * 4 + quarter;
  reinterpret_cast<uint16_t*>(
      run.step + kFourBitCodeBytes)[2 * thread + run.line % 16 / 8] =
      scale_bits;
  return from.scales.global * (int4 ? kInt4RowFactor : kFp4RowFactor);
}

__device__ float PackFp4Blocks(const StagedWeights& from, Encoding encoding,
                               const Run& run) {
  const auto* words = reinterpret_cast<const uint32_t*>(from.codes) +
                      (int64_t{run.row} * from.cols + run.col) / 8;
  const int col = run.col % kStepCols;
  auto* packed =
      reinterpret_cast<uint32_t*>(run.step + OffsetOfFp4Weights(run.line, col));
  auto* scales = reinterpret_cast<uint8_t*>(run.step + kFourBitCodeBytes);
  for (int i = 0; i < 4 && run.col + 8 * i < from.cols; ++i) {
    const uint8_t scale = *ScaleAddress(from.scales, run.row, run.col + 8 * i);
    // The tensor cores' E4M3 scales have no sign, so the codes take it.
    const bool negative = encoding == Encoding::kNvFp4 && scale >= 128;
    packed[i] = negative ? words[i] ^ 0x88888888 : words[i];
    scales[OffsetOfFp4Scale(run.line, col + 8 * i)] =
        negative ? scale - 128 : scale;
  }
  return from.scales.global;
}

__global__ void PackWeightsKernel(StagedWeights from, QuantizedWeights to,
                                  int32_t expert, int32_t first_line) {
  EnterKernel();
  const int runs = CeilDiv(from.cols, kRunCols);
  const int row = GlobalThread() / runs;
  const int col = GlobalThread() % runs * kRunCols;
  if (row >= from.rows) return;
  const int line = first_line + (to.gated ? row / 8 * 16 + row % 8 : row);
  const int panel = line / kPanelLines;
  const Run run = {row, col, line % kPanelLines,
                   to.Step(expert, panel, col / kStepCols)};
  const float scale = to.encoding == Encoding::kFp8 ? PackFp8(from, run)
                      : to.block_scaled ? PackFp4Blocks(from, to.encoding, run)
                                        : PackFourBits(from, to.encoding, run);
  if (col == 0) to.RowScales(expert, panel)[run.line] = scale;
}

}  // namespace

cudaError_t LaunchPackWeights(const Queue& queue, const StagedWeights& from,
                              const QuantizedWeights& to, int32_t expert,
                              int32_t first_line) {
  return Launch<PackWeightsKernel>(
      queue, ThreadForEach(int64_t{from.rows} * CeilDiv(from.cols, kRunCols)),
      from, to, expert, first_line);
}

}  // namespace baton::kernels::cuda
