// Weights in host memory, as a checkpoint stores them.
#ifndef BATON_KERNELS_HOST_MATRIX_H_
#define BATON_KERNELS_HOST_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/dtype.h"

namespace baton::kernels {

// A run of rows, columns or experts. By default, all of them.
struct Range {
  int32_t first = 0;
  int32_t count = -1;

  constexpr int32_t CountOf(int64_t whole) const {
    return count < 0 ? static_cast<int32_t>(whole - first) : count;
  }
};

// What a weight is before it is multiplied by its scales. Of two four-bit codes
// in a byte, the low one comes first.
enum class Encoding : uint8_t {
  kPlain,  // A value of the matrix's dtype, with no scales.
  kFp8,    // E4M3.
  kInt4,   // The code less 8.
  kNvFp4,  // E2M1, with an E4M3 scale for each 16.
  kMxFp4,  // E2M1, with a power of two for each 32.
};

constexpr bool IsFourBit(Encoding encoding) {
  return encoding != Encoding::kPlain && encoding != Encoding::kFp8;
}

enum class ScaleType : uint8_t {
  kFloat32,
  kBFloat16,
  kFloat16,
  kFp8,
  kExponent,  // A byte: 2^(byte - 127).
};

constexpr size_t SizeOf(ScaleType type) {
  return type == ScaleType::kFloat32 ? 4 : type < ScaleType::kFp8 ? 2 : 1;
}

// A row-major table with a scale for each block of a matrix. Blocks at the far
// edges may be cut short.
struct Scales {
  const void* data = nullptr;
  ScaleType type = ScaleType::kFloat32;
  int32_t block_rows = 1;
  int32_t block_cols = 1;
  int32_t stride = 0;
  // Where in its first block the matrix starts, if it is part of another.
  int32_t row_offset = 0;
  int32_t col_offset = 0;
  float global = 1;  // Multiplies them all.
};

// A row-major matrix, not necessarily aligned. Copies share their memory.
struct HostMatrix {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;  // If it is plain.
  int32_t rows = 0;
  int32_t cols = 0;
  int32_t stride = 0;  // In weights. 0 means `cols`.
  Encoding encoding = Encoding::kPlain;
  Scales scales;
  // If set, it owns the codes and the scales.
  std::shared_ptr<const void> owner;

  // The bytes that so many weights fill, their scales aside.
  size_t BytesOf(int64_t weights) const {
    const auto count = static_cast<size_t>(weights);
    if (encoding == Encoding::kPlain) return count * SizeOf(dtype);
    return encoding == Encoding::kFp8 ? count : count / 2;
  }
  size_t stride_bytes() const { return BytesOf(stride == 0 ? cols : stride); }
  const std::byte* Row(int32_t row) const {
    return static_cast<const std::byte*>(data) + row * stride_bytes();
  }

  // Views, with their scales. Four-bit columns start at an even one. A matrix
  // without data gives a shape without data.
  HostMatrix RowsIn(Range range) const;
  HostMatrix ColumnsIn(Range range) const;
};

// FP8 products take one scale for this many columns.
inline constexpr int32_t kFp8Block = 128;

// Whether a device takes `matrix` as it is. Blocks of unusual sizes, or cut at
// unusual places, have to be Widened first.
bool IsLoadable(const HostMatrix& matrix);

// The memory that `matrix` takes on a GPU that computes in `dtype`. On the CPU
// it takes no more.
int64_t HeldBytes(const HostMatrix& matrix, DType dtype);

// Writes the `cols` weights of one row, with their scales applied.
void DecodeRow(const HostMatrix& matrix, int32_t row, float* to);

// These make copies, on several threads.
HostMatrix Widened(const HostMatrix& matrix, DType dtype);
// In square blocks of kFp8Block, each scaled so that its largest weight is 448.
HostMatrix QuantizedToFp8(const HostMatrix& matrix);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_HOST_MATRIX_H_
