// Writing activations in the form that each encoding's product reads.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_INPUTS_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_INPUTS_CUH_

#include <cstdint>

#include "kernels/cuda/quantized/fp4_blocks.cuh"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/fp8.h"

namespace baton::kernels::cuda {

inline constexpr int kStepChunks = kStepCols / kChunk;

// Two bfloat16, times `factor`.
__device__ inline uint32_t PairToFp8(uint32_t pair, float factor) {
  const float low = __uint_as_float(pair << 16) * factor;
  const float high = __uint_as_float(pair & 0xffff0000) * factor;
#if __CUDA_ARCH__ >= 890
  uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
      : "=h"(codes)
      : "f"(high), "f"(low));
  return codes;
#else
  return FloatToFp8(low) | FloatToFp8(high) << 8;
#endif
}

struct Fp8Chunk {
  uint2 codes;
  float scale;
};

// These two are by a whole warp, each half of which holds one step of a row.
// Magnitudes are compared as integers, so that a NaN wins.
__device__ inline float LargestInStep(uint4 bits) {
  constexpr uint32_t kMagnitudes = 0x7fff7fff;
  constexpr uint32_t kLeast = 27 << 7;  // 2^-100.
  const uint32_t pair =
      __vmaxu2(__vmaxu2(bits.x & kMagnitudes, bits.y & kMagnitudes),
               __vmaxu2(bits.z & kMagnitudes, bits.w & kMagnitudes));
  const uint32_t own = max(max(pair >> 16, pair & 0xffff), kLeast);
  return __uint_as_float(ReduceLanes(own, Max{}, kStepChunks) << 16);
}

__device__ inline Fp8Chunk QuantizeChunk(uint4 bits) {
  const float largest = LargestInStep(bits);
  const float factor = __fdividef(kFp8Max, largest);
  return {{PairToFp8(bits.x, factor) | PairToFp8(bits.y, factor) << 16,
           PairToFp8(bits.z, factor) | PairToFp8(bits.w, factor) << 16},
          largest * (1 / kFp8Max)};
}

// Where in a step's lines the codes of a row's chunk go.
__device__ inline int OffsetOfCodes(int line, int chunk) {
  return OffsetInLines(line, chunk % kStepChunks / 2) + chunk % 2 * kChunk;
}

// For four-bit weights on the portable path. The tensor cores give each of four
// lanes a word of every chunk. In this order a lane has 32 neighbouring
// columns, and so needs few scales.
__device__ inline uint32_t& WordInSlot(const PackedSlots& slots, int slot,
                                       unsigned chunk, int word) {
  std::byte* lines = slots.Step(chunk / kStepChunks * 2 + chunk % 4 / 2);
  return reinterpret_cast<uint32_t*>(
      lines +
      OffsetInLines(slot, chunk % 2 * 4 + word))[chunk % kStepChunks / 4];
}

// By a whole warp, with consecutive chunks of a row of `cols` from a multiple
// of 32 on. Chunks past the row's end are zeros.
__device__ inline void StoreInSlot(const PackedSlots& to, int slot, int cols,
                                   int chunk, uint4 bits) {
  if (to.encoding == Encoding::kPlain) {
    const int step = chunk / kLineChunks;
    if (step * kLineCols >= cols) return;
    *reinterpret_cast<uint4*>(to.Step(step) +
                              OffsetInLines(slot, chunk % kLineChunks)) = bits;
    return;
  }
  const int step = chunk / kStepChunks;
  if (to.encoding == Encoding::kFp8) {
    const auto [codes, scale] = QuantizeChunk(bits);
    if (step * kStepCols >= cols) return;
    *reinterpret_cast<uint2*>(to.Step(step) + OffsetOfCodes(slot, chunk)) =
        codes;
    if (chunk % kStepChunks == 0) to.scales[step * to.slots + slot] = scale;
    return;
  }
  if (to.group_scales != nullptr) {
    const float largest = LargestInStep(bits);
    const Fp4Terms terms = SplitIntoFp4(to.encoding, bits, largest);
    if (step * kStepCols >= cols) return;
    return StoreFp4Terms(to, slot, step, chunk % kStepChunks, terms);
  }
  if (step * kStepCols >= cols) return;
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) WordInSlot(to, slot, chunk, i) = words[i];
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_INPUTS_CUH_
