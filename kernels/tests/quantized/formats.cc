#include "kernels/tests/quantized/formats.h"

#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

namespace baton::kernels::test {
namespace {

// A sign, 4 bits of exponent with a bias of 7, and 3 of mantissa.
float E4M3(int code) {
  const int exponent = code >> 3 & 15;
  const auto mantissa = static_cast<float>(code & 7);
  const float size = exponent == 0 ? std::ldexp(mantissa, -9)
                                   : std::ldexp(8 + mantissa, exponent - 10);
  return code < 128 ? size : -size;
}

float ValueOf(Encoding encoding, const uint8_t* codes, int64_t index) {
  if (encoding == Encoding::kFp8) return E4M3(codes[index]);
  const int code =
      index % 2 == 0 ? codes[index / 2] % 16 : codes[index / 2] / 16;
  if (encoding == Encoding::kInt4) return static_cast<float>(code - 8);
  constexpr float kE2M1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
  return code < 8 ? kE2M1[code] : -kE2M1[code - 8];
}

// Writes a scale that is near `typical`, and returns it.
float WriteScale(ScaleType type, float typical, Random& random, uint8_t* to) {
  const float scale =
      typical * (0.4f + static_cast<float>(random.Below(1000)) / 1000);
  if (type == ScaleType::kFloat32) {
    std::memcpy(to, &scale, sizeof(scale));
    return scale;
  }
  if (type == ScaleType::kBFloat16) {
    const uint16_t bits = FloatToBFloat16(scale);
    std::memcpy(to, &bits, sizeof(bits));
    return BFloat16ToFloat(bits);
  }
  if (type == ScaleType::kExponent) {
    *to = static_cast<uint8_t>(std::ilogb(scale) + 127);
    return std::ldexp(1.0f, *to - 127);
  }
  // Any number at all, zero and subnormals included.
  *to = static_cast<uint8_t>(random.Below(127) + 128 * (random.Below(9) == 0));
  return E4M3(*to);
}

}  // namespace

HostMatrix RandomWeights(const Format& format, int rows, int cols,
                         Random& random, Tensor* values) {
  HostMatrix matrix = {.rows = rows, .cols = cols, .encoding = format.encoding};
  Scales& scales = matrix.scales;
  scales = {.type = format.scale_type,
            .block_rows = format.block_rows == 0 ? rows : format.block_rows,
            .block_cols = format.block_cols == 0 ? cols : format.block_cols};
  scales.stride = (cols - 1) / scales.block_cols + 1;
  std::vector<float> table(static_cast<size_t>(scales.stride) *
                           ((rows - 1) / scales.block_rows + 1));
  const size_t code_bytes = matrix.stride_bytes() * rows;
  const auto memory = std::make_shared<std::vector<uint8_t>>(
      1 + code_bytes + table.size() * SizeOf(scales.type));
  uint8_t* codes = memory->data() + 1;
  matrix.owner = memory;
  matrix.data = codes;
  scales.data = codes + code_bytes;

  const bool fp8 = format.encoding == Encoding::kFp8;
  for (size_t i = 0; i < code_bytes; ++i) {
    codes[i] = static_cast<uint8_t>(random.Bits());
    if (fp8 && codes[i] % 128 == 127) codes[i] = 0;  // NaN.
  }
  constexpr float kTypicalFp8 = 100;
  const float typical =
      1 / std::sqrt(static_cast<float>(cols)) / (fp8 ? kTypicalFp8 : 4);
  if (scales.type == ScaleType::kFp8) scales.global = typical / kTypicalFp8;
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = WriteScale(scales.type, typical, random,
                          codes + code_bytes + i * SizeOf(scales.type));
  }
  if (values == nullptr) return matrix;
  *values = Tensor(rows, cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int col = 0; col < cols; ++col) {
      (*values)[row][col] = ValueOf(format.encoding, codes, row * cols + col) *
                            (table[row / scales.block_rows * scales.stride +
                                   col / scales.block_cols] *
                             scales.global);
    }
  }
  return matrix;
}

Tensor Fp8Inputs(int rows, int cols, Random& random) {
  Tensor x(rows, cols);
  for (int row = 0; row < rows; ++row) {
    int exponent = 0;
    for (int col = 0; col < cols; ++col) {
      const bool first = col % kFp8Block == 0;
      if (first) exponent = -6 - random.Below(3);
      const int code = first ? 126 : random.Below(127);
      x[row][col] = std::ldexp(E4M3(code + 128 * random.Below(2)), exponent);
    }
  }
  return x;
}

}  // namespace baton::kernels::test
