// Element types, and conversions between them on the host.
#ifndef BATON_KERNELS_DTYPE_H_
#define BATON_KERNELS_DTYPE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace baton::kernels {

// Float16 occurs in checkpoints only; no back end computes in it.
enum class DType : uint8_t { kFloat32, kBFloat16, kFloat16 };

// How a cache holds its values: in the activations' type, or in fewer bits
// beside scales.
enum class Quantization : uint8_t { kNone, kFp8, kNvFp4 };

constexpr size_t SizeOf(DType dtype) {
  return dtype == DType::kFloat32 ? 4 : 2;
}

constexpr std::string_view NameOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return "float32";
    case DType::kBFloat16:
      return "bfloat16";
    case DType::kFloat16:
      return "float16";
  }
  return "";
}

inline float BFloat16ToFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Rounds to nearest, ties to even. NaN stays NaN.
inline uint16_t FloatToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// Converts `count` elements. `from` need not be aligned; `to_dtype` is float32
// or bfloat16.
void Convert(const void* from, DType from_dtype, void* to, DType to_dtype,
             size_t count);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_DTYPE_H_
