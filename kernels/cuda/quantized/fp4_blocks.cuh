// Both sides of a block-scaled FP4 product, as sm_100's tensor cores read them.
//
// Those multiply FP4 only by FP4, which would cost an input a tenth of its
// value. So an input is the sum of two FP4 terms, the second being what the
// first misses, and is good to about 1%. A slot's line holds a step's 128 first
// terms and then its second ones. Each group of 16 has a scale of the weights'
// type, and the whole step a float.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_FP4_BLOCKS_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_FP4_BLOCKS_CUH_

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized/kernels.h"
#include "kernels/weight_codec.h"

namespace baton::kernels::cuda {

inline constexpr int kFp4GroupCols = 16;
inline constexpr int kFp4LineBytes = kStepCols / 2;
// One instruction takes this many inputs, and on each side a table of scales
// with a word for each of 128 lines.
inline constexpr int kFp4MmaCols = 4 * kFp4GroupCols;
inline constexpr int kScaleTableBytes = kPanelLines * sizeof(uint32_t);

// Of a chunk in a panel's step. In line i, chunk c lies at c ^ (i / 2 % 4).
__device__ inline int OffsetOfFp4Weights(int line, int col) {
  return line * kFp4LineBytes + (col / 32 ^ line / 2 % 4) * kChunkBytes;
}

// In the step's two tables. Lines that are 32 apart share a chunk.
__device__ inline int OffsetOfFp4Scale(int line, int col) {
  return col / kFp4MmaCols * kScaleTableBytes + line % 32 * kChunkBytes +
         line / 32 * 4 + col % kFp4MmaCols / kFp4GroupCols;
}

// Of a lane's 8 inputs.
struct Fp4Terms {
  uint32_t codes[2];
  uint32_t group_scales[2];
  float step_scale;
};

// The nearest, for a magnitude of up to 6.
__device__ inline uint32_t FloatToFp4(float value) {
  const float size = fabsf(value);
  const float code = size < 2 ? 2 * size : size < 4 ? size + 2 : size / 2 + 4;
  return min(__float2uint_rn(code), 7U) | (value < 0 ? 8 : 0);
}

// By a whole warp, in which two neighbours hold a group. `largest` is the
// step's largest magnitude.
__device__ inline Fp4Terms SplitIntoFp4(Encoding encoding, uint4 bits,
                                        float largest) {
  // These keep a group's scale among E4M3's normal numbers.
  constexpr float kTop = 6 * 256;
  constexpr float kLeastScale = 0x1p-6f;
  const bool e4m3 = encoding == Encoding::kNvFp4;
  const uint32_t dropped = e4m3 ? 0xfffff : 0x7fffff;
  const float factor = __fdividef(kTop, largest);
  const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
  float rest[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    rest[i] =
        __fmul_rn(__uint_as_float(pairs[i / 2] >> i % 2 * 16 << 16), factor);
  }
  Fp4Terms terms = {.step_scale = largest * (1 / kTop)};
#pragma unroll
  for (int term = 0; term < 2; ++term) {
    float top = 0;
#pragma unroll
    for (const float value : rest) top = fmaxf(top, fabsf(value));
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 1));
    // Rounded up, so that nothing is clipped.
    const uint32_t scale_bits =
        __float_as_uint(fmaxf(top * (1.0f / 6), kLeastScale)) + dropped &
        ~dropped;
    terms.group_scales[term] =
        e4m3 ? (scale_bits >> 20) - (120 << 3) : scale_bits >> 23;
    const float scale = __uint_as_float(scale_bits);
    const float inverse = __fdividef(1, scale);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const uint32_t code = FloatToFp4(__fmul_rn(rest[i], inverse));
      terms.codes[term] |= code << 4 * i;
      rest[i] = fmaf(-FourBitsToFloat(Encoding::kNvFp4, code), scale, rest[i]);
    }
  }
  return terms;
}

// `chunk` counts the step's inputs in eights.
__device__ inline void StoreFp4Terms(const PackedSlots& to, int slot, int step,
                                     int chunk, const Fp4Terms& terms) {
  const int index = step * to.slots + slot;
#pragma unroll
  for (int term = 0; term < 2; ++term) {
    std::byte* codes =
        to.Step(step) + OffsetInLines(slot, 4 * term + chunk / 4);
    reinterpret_cast<uint32_t*>(codes)[chunk % 4] = terms.codes[term];
    if (chunk % 2 != 0) continue;
    reinterpret_cast<uint8_t*>(&to.group_scales[index])[8 * term + chunk / 2] =
        terms.group_scales[term];
  }
  if (chunk == 0) to.scales[index] = terms.step_scale;
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_FP4_BLOCKS_CUH_
