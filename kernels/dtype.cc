#include "kernels/dtype.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace baton::kernels {
namespace {

float Float16ToFloat(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t mantissa = bits & 0x3ff;
  float magnitude;
  if (exponent == 0) {
    magnitude = static_cast<float>(mantissa) * 0x1p-24f;
  } else if (exponent == 31) {
    magnitude = mantissa == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  } else {
    magnitude = std::bit_cast<float>((exponent + 112) << 23 | mantissa << 13);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float Load(const std::byte* from, DType dtype) {
  if (dtype == DType::kFloat32) {
    float value;
    std::memcpy(&value, from, sizeof(value));
    return value;
  }
  uint16_t bits;
  std::memcpy(&bits, from, sizeof(bits));
  return dtype == DType::kBFloat16 ? BFloat16ToFloat(bits)
                                   : Float16ToFloat(bits);
}

}  // namespace

void Convert(const void* from, DType from_dtype, void* to, DType to_dtype,
             size_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * SizeOf(to_dtype));
    return;
  }
  const auto* bytes = static_cast<const std::byte*>(from);
  for (size_t i = 0; i < count; ++i) {
    const float value = Load(bytes + i * SizeOf(from_dtype), from_dtype);
    if (to_dtype == DType::kFloat32) {
      static_cast<float*>(to)[i] = value;
    } else {
      static_cast<uint16_t*>(to)[i] = FloatToBFloat16(value);
    }
  }
}

}  // namespace baton::kernels
