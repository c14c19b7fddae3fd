// Reading quantised weights and their scales, for both back ends.
#ifndef BATON_KERNELS_WEIGHT_CODEC_H_
#define BATON_KERNELS_WEIGHT_CODEC_H_

#include <bit>
#include <cstdint>

#include "kernels/fp8.h"
#include "kernels/host_matrix.h"
#include "kernels/portable.h"

namespace baton::kernels {

BATON_PORTABLE float FourBitsToFloat(Encoding encoding, uint32_t code) {
  if (encoding == Encoding::kInt4) return static_cast<float>(code) - 8;
  const uint32_t magnitude = code & 7;
  const float value =
      magnitude < 2 ? static_cast<float>(magnitude) / 2
                    : std::bit_cast<float>((magnitude << 22) + (126U << 23));
  return code < 8 ? value : -value;
}

// Where the scale of a weight lies.
BATON_PORTABLE const uint8_t* ScaleAddress(const Scales& scales, int32_t row,
                                           int32_t col) {
  const int64_t block_row = (row + scales.row_offset) / scales.block_rows;
  const int64_t block_col = (col + scales.col_offset) / scales.block_cols;
  return static_cast<const uint8_t*>(scales.data) +
         (block_row * scales.stride + block_col) * SizeOf(scales.type);
}

// Without the global scale.
BATON_PORTABLE float ScaleAt(const Scales& scales, int32_t row, int32_t col) {
  const uint8_t* bytes = ScaleAddress(scales, row, col);
  uint32_t bits = 0;
  for (size_t i = 0; i < SizeOf(scales.type); ++i) {
    bits |= uint32_t{bytes[i]} << (8 * i);
  }
  switch (scales.type) {
    case ScaleType::kFloat32:
      break;
    case ScaleType::kBFloat16:
      bits <<= 16;
      break;
    case ScaleType::kFloat16:
      // The product moves the exponent's bias, and normalises a subnormal.
      return std::bit_cast<float>(
                 (bits & 0x8000) << 16 | (bits & 0x7fff) << 13 |
                 ((bits & 0x7c00) == 0x7c00 ? 0x70000000 : 0)) *
             0x1p112f;
    case ScaleType::kFp8:
      return Fp8ToFloat(bytes[0]);
    case ScaleType::kExponent:
      bits = bits == 0 ? 1 << 22 : bits << 23;
      break;
  }
  return std::bit_cast<float>(bits);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_WEIGHT_CODEC_H_
