// How four-bit weights are packed so that a few instructions unpack them.
//
// A word holds 8 neighbouring weights as 4 pairs, the first of a pair in its
// low half. An FP4 code's bits are placed so that shifts and a mask leave the
// bfloat16 of its value times 2^-126. Its scale is stored times 2^118, and the
// row's scale makes up the rest.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_FOUR_BIT_CODES_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_FOUR_BIT_CODES_CUH_

#include <cstdint>

#include "kernels/cuda/quantized/kernels.h"

namespace baton::kernels::cuda {

inline constexpr float kFp4ScaleFactor = 0x1p118f;
inline constexpr float kFp4RowFactor = 0x1p8f;
static_assert(118 + kMaxFp4Exponent == 127);

// The bits that `code` sets in its half of a word.
__device__ inline uint32_t PlaceCode(Encoding encoding, uint32_t code,
                                     int pair) {
  if (encoding == Encoding::kInt4) return code << 4 * pair;
  if (pair < 3) return ((code & 8) << 12 | (code & 7) << 6) >> 3 * pair;
  return (code & 12) << 11 | (code & 3) << 10;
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

// Before their scale.
__device__ inline uint32_t Int4Pair(uint32_t word, int pair) {
  constexpr uint32_t kOnes = 0x3f803f80;
  constexpr uint32_t k128 = 0x43004300;
  constexpr uint32_t kMinus136 = 0xc308c308;
  return MultiplyPairs(MaskAndSet(word >> 4 * pair, 0x000f000f, k128), kOnes,
                       kMinus136);
}

__device__ inline uint32_t Fp4Pair(uint32_t word, int pair) {
  if (pair < 3) return word << 3 * pair & 0x81c081c0;
  return MaskAndSet(word << 1, 0x80008000,
                    MaskAndSet(word >> 5, 0x01000100, word >> 4 & 0x00c000c0));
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
