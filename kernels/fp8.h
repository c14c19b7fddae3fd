// The E4M3 format of quantised caches: no infinities, and 448 at most.
#ifndef BATON_KERNELS_FP8_H_
#define BATON_KERNELS_FP8_H_

#include <bit>
#include <cstdint>

#include "kernels/portable.h"

namespace baton::kernels {

inline constexpr float kFp8Max = 448;

BATON_PORTABLE float Fp8ToFloat(uint8_t bits) {
  const uint32_t sign = (bits & 0x80U) << 24;
  const uint32_t magnitude = bits & 0x7fU;
  if (magnitude == 0x7f) return std::bit_cast<float>(sign | 0x7fc00000);
  const float value =
      magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9f
                    : std::bit_cast<float>((magnitude << 20) + (120U << 23));
  return sign != 0 ? -value : value;
}

// Rounds to nearest, ties to even, and saturates, as a GPU's conversion does.
// NaN stays NaN.
BATON_PORTABLE uint8_t FloatToFp8(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 24 & 0x80;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return 0x7f;
  const auto size = std::bit_cast<float>(magnitude);
  uint32_t code = 0x7e;
  if (size < 0x1p-6f) {
    // At 2^14 a float's last place is the format's smallest step.
    code = std::bit_cast<uint32_t>(size + 0x1p14f) & 0xf;
  } else if (size < kFp8Max) {
    code = (magnitude + 0x7ffff + (magnitude >> 20 & 1) - (120U << 23)) >> 20;
  }
  return static_cast<uint8_t>(sign | code);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_FP8_H_
