// Decoding kv_codec.h's formats into pairs of bfloat16, exactly.
//
// A code's bits are moved to where bfloat16 has its sign, the low end of its
// exponent and the top of its mantissa. That gives the code's value times a
// tiny power of two, subnormal codes included, which a product then undoes.
#ifndef BATON_KERNELS_CUDA_KV_WIDEN_CUH_
#define BATON_KERNELS_CUDA_KV_WIDEN_CUH_

#include <cstdint>

#include "kernels/cuda/ptx.cuh"
#include "kernels/dtype.h"

namespace baton::kernels::cuda {

// Elements in 16 bits.
template <Quantization kFormat>
inline constexpr int kPacking = kFormat == Quantization::kNone  ? 1
                                : kFormat == Quantization::kFp8 ? 2
                                                                : 4;

__device__ inline uint32_t MultiplyPairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(product)
      : "r"(a), "r"(b), "r"(0x80008000));
  return product;
}

// What WidenFp8 takes for codes of vectors with these scales.
__device__ inline uint32_t Fp8Factors(float low_scale, float high_scale) {
  return PackPair(low_scale * 0x1p120f, high_scale * 0x1p120f);
}

// Bytes kLow and kHigh of `word`. NaN's code comes out finite, so a scale of
// zero hides any bytes at all.
template <int kLow, int kHigh>
__device__ inline uint32_t WidenFp8(uint32_t word, uint32_t factors) {
  uint32_t extended;  // Each byte with its sign repeated above it.
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(extended)
      : "r"(word), "n"(0x8080 + kLow * 0x11 + kHigh * 0x1100));
  return MultiplyPairs(extended << 4 & 0x87f087f0, factors);
}

// Sets pairs[i] to element i of each half of `word`. `factors` are Fp8Factors
// for FP8, and the decoded group scales for NVFP4.
template <Quantization kFormat>
__device__ inline void WidenHalves(uint32_t word, uint32_t factors,
                                   uint32_t* pairs) {
  if constexpr (kFormat == Quantization::kNone) {
    pairs[0] = word;
  } else if constexpr (kFormat == Quantization::kFp8) {
    pairs[0] = WidenFp8<0, 2>(word, factors);
    pairs[1] = WidenFp8<1, 3>(word, factors);
  } else {
    constexpr uint32_t kTwoTo126 = 0x7e807e80;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int shift = i % 2 * 4;
      const uint32_t codes = word >> i / 2 * 8 & 0x000f000fU << shift;
      // Two copies: one puts the sign in place, the other the rest.
      const uint32_t bits = codes * (0x1040 >> shift) & 0x81c081c0;
      pairs[i] = MultiplyPairs(MultiplyPairs(bits, kTwoTo126), factors);
    }
  }
}

// The same, with the elements in their own order.
template <Quantization kFormat>
__device__ inline void WidenInOrder(uint32_t word, uint32_t factors,
                                    uint32_t* pairs) {
  if constexpr (kFormat == Quantization::kNone) {
    pairs[0] = word;
  } else if constexpr (kFormat == Quantization::kFp8) {
    pairs[0] = WidenFp8<0, 1>(word, factors);
    pairs[1] = WidenFp8<2, 3>(word, factors);
  } else {
    uint32_t mixed[4];
    WidenHalves<kFormat>(word, factors, mixed);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] = __byte_perm(mixed[i % 2 * 2], mixed[i % 2 * 2 + 1],
                             i < 2 ? 0x5410 : 0x7632);
    }
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_KV_WIDEN_CUH_
