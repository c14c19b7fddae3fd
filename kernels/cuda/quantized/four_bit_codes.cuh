// How four-bit weights are packed so that a few instructions unpack them.
//
// A word holds 8 neighbouring weights as 4 pairs. Their bits are placed so that
// shifts and a mask leave two tiny bfloat16, mostly subnormal: an FP4 code's
// value times 2^-126, or an INT4 code times 2^-133. One multiplication by a
// magnified scale then gives the weights, and the row's scale makes up the
// rest.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_FOUR_BIT_CODES_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_FOUR_BIT_CODES_CUH_

#include <cstdint>

#include "kernels/cuda/quantized/kernels.h"

namespace baton::kernels::cuda {

inline constexpr float kFp4ScaleFactor = 0x1p118f;
inline constexpr float kFp4RowFactor = 0x1p8f;
static_assert(118 + kMaxFp4Exponent == 127);

// These leave room for INT4 scales from 2^-89 to 2^31.
inline constexpr float kInt4ScaleFactor = 0x1p96f;
inline constexpr float kInt4RowFactor = 0x1p37f;

__device__ inline uint32_t RotateRight(uint32_t word, int bits) {
  return __funnelshift_r(word, word, bits);
}

// The bits that `code` sets as weight `index` of a word.
__device__ inline uint32_t PlaceCode(Encoding encoding, uint32_t code,
                                     int index) {
  const int pair = index / 2;
  const int half = index % 2 * 16;
  if (encoding == Encoding::kInt4) return code << 4 * pair << half;
  const uint32_t bits = ((code & 8) << 12 | (code & 7) << 6) << half;
  if (pair == 0) return bits >> 6;
  if (pair == 1) return bits >> 2;
  if (pair == 2) return RotateRight(bits, 28);
  return (bits & 0x81808180) | (bits & 0x00400040) << 8;
}

// Two bfloat16 each: a * b + c, rounded once.
__device__ inline uint32_t MultiplyPairs(uint32_t a, uint32_t b,
                                         uint32_t c = 0x80008000) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// (bits & mask) | more, which the compiler would make two instructions.
__device__ inline uint32_t MaskAndSet(uint32_t bits, uint32_t mask,
                                      uint32_t more) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;"
      : "=r"(result)
      : "r"(bits), "r"(mask), "r"(more));
  return result;
}

// In these two, `scale` is in both halves. A code is its weight plus 8, and odd
// pairs are left 16 times too large, which saves their shift.
__device__ inline uint32_t Int4Pair(uint32_t word, int pair, uint32_t scale) {
  constexpr uint32_t kSixteenth = 0x3d803d80;
  constexpr uint32_t kMinusEight = 0x80088008;  // As a code.
  const uint32_t codes = word >> pair / 2 * 8;
  const uint32_t offset = MultiplyPairs(scale, kMinusEight);
  if (pair % 2 == 0) return MultiplyPairs(codes & 0x000f000f, scale, offset);
  return MultiplyPairs(codes & 0x00f000f0, MultiplyPairs(scale, kSixteenth),
                       offset);
}

__device__ inline uint32_t Fp4Pair(uint32_t word, int pair, uint32_t scale) {
  constexpr uint32_t kMask = 0x81c081c0;
  if (pair == 0) return MultiplyPairs(word << 6 & kMask, scale);
  if (pair == 1) return MultiplyPairs(word << 2 & kMask, scale);
  if (pair == 2) return MultiplyPairs(RotateRight(word, 4) & kMask, scale);
  return MultiplyPairs(MaskAndSet(word >> 8, 0x00400040, word & 0x81808180),
                       scale);
}

// Times kFp4ScaleFactor, a positive E4M3 scale is a bfloat16 of which only this
// byte varies.
__device__ inline uint32_t ScaleToByte(uint32_t bfloat16) {
  return bfloat16 >> 4 & 0xff;
}

// Of byte `index` in each half of `word`.
__device__ inline uint32_t BytesToScales(uint32_t word, int index) {
  return MaskAndSet(index == 0 ? word << 4 : word >> 4, 0x0ff00ff0, 0x70007000);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_FOUR_BIT_CODES_CUH_
