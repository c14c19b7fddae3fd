// How a quantised KvCache holds a vector. Both back ends store these bytes.
//
//   FP8:    element = E4M3 code * scale
//   NVFP4:  element = E2M1 code * its group's E4M3 scale * scale,
//           two codes to a byte, the low half first
//
// The scale is the least power of two that brings the vector into range. That
// costs a floating-point code no precision, and makes every element exact in
// bfloat16: attention over a quantised cache is plain attention over the
// decoded vectors.
#ifndef BATON_KERNELS_KV_CODEC_H_
#define BATON_KERNELS_KV_CODEC_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/fp8.h"
#include "kernels/kv_cache.h"
#include "kernels/portable.h"

namespace baton::kernels {

inline constexpr float kFp4Max = 6;

// The largest magnitude as its bits, among which NaN is the greatest.
BATON_PORTABLE uint32_t LargestBits(const float* values, int32_t count) {
  uint32_t largest = 0;
  for (int32_t i = 0; i < count; ++i) {
    largest =
        std::max(largest, std::bit_cast<uint32_t>(values[i]) & 0x7fffffff);
  }
  return largest;
}

// From 2^-100 to 2^7, the range in which a GPU decodes with one product. A
// vector that needs more, or holds NaN, gets NaN and so spoils what reads it.
BATON_PORTABLE float VectorScale(Quantization quantization,
                                 uint32_t largest_bits) {
  const float needed =
      std::bit_cast<float>(largest_bits) /
      (quantization == Quantization::kFp8 ? kFp8Max : kFp8Max * kFp4Max);
  if (!(needed <= 0x1p7f)) return std::bit_cast<float>(0x7fc00000U);
  const auto bits = std::bit_cast<uint32_t>(std::max(needed, 0x1p-100f));
  return std::bit_cast<float>((bits + 0x7fffff) & 0x7f800000);
}

// Rounds to nearest, ties to even, and saturates. NaN becomes zero.
BATON_PORTABLE uint8_t FloatToFp4(float value) {
  const float size = value < 0 ? -value : value;
  const int code = int{size > 0.25f} + int{size >= 0.75f} + int{size > 1.25f} +
                   int{size >= 1.75f} + int{size > 2.5f} + int{size >= 3.5f} +
                   int{size > 5};
  return static_cast<uint8_t>(value < 0 ? code + 8 : code);
}

// Writes the codes of up to kFp4Group elements, an even number, of a vector
// with this scale. Returns their group scale, which FP8 does not have.
BATON_PORTABLE uint8_t EncodeGroup(Quantization quantization,
                                   const float* values, int32_t count,
                                   float scale, uint8_t* codes) {
  const float inverse = 1 / scale;
  if (quantization == Quantization::kFp8) {
    for (int32_t i = 0; i < count; ++i) {
      codes[i] = FloatToFp8(values[i] * inverse);
    }
    return 0;
  }
  const uint8_t group_scale = FloatToFp8(
      std::bit_cast<float>(LargestBits(values, count)) * inverse / kFp4Max);
  const float step = Fp8ToFloat(group_scale) * scale;
  for (int32_t i = 0; i < count; i += 2) {
    codes[i / 2] = static_cast<uint8_t>(FloatToFp4(values[i] / step) |
                                        FloatToFp4(values[i + 1] / step) << 4);
  }
  return group_scale;
}

// These two are for host memory, and take any cache, quantised or not.
void EncodeVector(const KvCache& cache, const float* values,
                  const StoredVector& to);
void DecodeVector(const KvCache& cache, const StoredVector& from,
                  float* values);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_KV_CODEC_H_
