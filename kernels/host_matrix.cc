#include "kernels/host_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>
#include <vector>

#include "kernels/weight_codec.h"

namespace baton::kernels {
namespace {

constexpr int32_t DivideUp(int32_t value, int32_t divisor) {
  return (value + divisor - 1) / divisor;
}

// Calls body(first_row, end_row) for each band of kFp8Block rows.
template <typename Body>
void ForEachBand(const HostMatrix& matrix, const Body& body) {
  constexpr int64_t kMinWeightsPerThread = 1 << 19;
  const int32_t bands = DivideUp(matrix.rows, kFp8Block);
  const auto threads = static_cast<int32_t>(std::clamp<int64_t>(
      int64_t{matrix.rows} * matrix.cols / kMinWeightsPerThread, 1,
      std::clamp(std::thread::hardware_concurrency(), 1U, 16U)));
  const auto run = [&](int32_t thread) {
    for (int32_t band = thread; band < bands; band += threads) {
      body(band * kFp8Block, std::min((band + 1) * kFp8Block, matrix.rows));
    }
  };
  std::vector<std::jthread> others;
  for (int32_t i = 1; i < threads; ++i) others.emplace_back(run, i);
  run(0);
}

// The value of every code of an encoding.
const float* ValuesOf(Encoding encoding) {
  static const auto kTables = [] {
    std::array<std::array<float, 256>, 5> tables = {};
    for (uint32_t code = 0; code < 256; ++code) {
      for (size_t i = 1; i < tables.size(); ++i) {
        const auto own = static_cast<Encoding>(i);
        tables[i][code] = IsFourBit(own)
                              ? FourBitsToFloat(own, code % 16)
                              : Fp8ToFloat(static_cast<uint8_t>(code));
      }
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(encoding)].data();
}

}  // namespace

HostMatrix HostMatrix::RowsIn(Range range) const {
  HostMatrix part = *this;
  part.rows = range.CountOf(rows);
  part.scales.row_offset =
      (scales.row_offset + range.first) % scales.block_rows;
  if (data != nullptr) part.data = Row(range.first);
  if (scales.data != nullptr) {
    part.scales.data = ScaleAddress(scales, range.first, 0);
  }
  return part;
}

HostMatrix HostMatrix::ColumnsIn(Range range) const {
  if (IsFourBit(encoding) && range.first % 2 != 0 && data != nullptr) {
    return Widened(*this, DType::kFloat32).ColumnsIn(range);
  }
  HostMatrix part = *this;
  part.cols = range.CountOf(cols);
  if (stride == 0) part.stride = cols;
  part.scales.col_offset =
      (scales.col_offset + range.first) % scales.block_cols;
  if (data != nullptr) part.data = Row(0) + BytesOf(range.first);
  if (scales.data != nullptr) {
    part.scales.data = ScaleAddress(scales, 0, range.first);
  }
  return part;
}

bool IsLoadable(const HostMatrix& matrix) {
  const Scales& scales = matrix.scales;
  const bool one_block = scales.col_offset + matrix.cols <= scales.block_cols;
  const auto in_groups_of = [&](int32_t cols) {
    return one_block ||
           (scales.block_cols % cols == 0 && scales.col_offset % cols == 0);
  };
  switch (matrix.encoding) {
    case Encoding::kPlain:
      return true;
    case Encoding::kFp8:
      return one_block ||
             (in_groups_of(kFp8Block) && scales.block_rows % 8 == 0 &&
              scales.row_offset % 8 == 0);
    case Encoding::kNvFp4:
      return in_groups_of(16) && scales.type == ScaleType::kFp8;
    case Encoding::kMxFp4:
      return in_groups_of(32) && scales.type == ScaleType::kExponent;
    case Encoding::kInt4:
      return in_groups_of(32);
  }
  return false;
}

int64_t HeldBytes(const HostMatrix& matrix, DType dtype) {
  const int64_t weights = int64_t{matrix.rows} * matrix.cols;
  if (matrix.encoding == Encoding::kPlain) {
    return weights * static_cast<int64_t>(SizeOf(dtype));
  }
  // Each row also has a float32 scale.
  const int64_t scales = weights / (IsFourBit(matrix.encoding) ? 16 : 128);
  return static_cast<int64_t>(matrix.BytesOf(weights)) + scales +
         int64_t{4} * matrix.rows;
}

void DecodeRow(const HostMatrix& matrix, int32_t row, float* to) {
  if (matrix.encoding == Encoding::kPlain) {
    return Convert(matrix.Row(row), matrix.dtype, to, DType::kFloat32,
                   matrix.cols);
  }
  const Scales& scales = matrix.scales;
  const auto* codes = reinterpret_cast<const uint8_t*>(matrix.Row(row));
  const float* values = ValuesOf(matrix.encoding);
  int32_t end = -scales.col_offset;
  for (int32_t col = 0; col < matrix.cols; col = end) {
    end = std::min(end + scales.block_cols, matrix.cols);
    const float scale = ScaleAt(scales, row, col) * scales.global;
    if (matrix.encoding == Encoding::kFp8) {
      for (int32_t i = col; i < end; ++i) to[i] = values[codes[i]] * scale;
    } else {
      for (int32_t i = col; i < end; ++i) {
        to[i] = values[codes[i / 2] >> (i % 2 * 4)] * scale;
      }
    }
  }
}

HostMatrix Widened(const HostMatrix& matrix, DType dtype) {
  HostMatrix wide = {.dtype = dtype, .rows = matrix.rows, .cols = matrix.cols};
  const size_t row_bytes = wide.stride_bytes();
  const auto memory =
      std::make_shared_for_overwrite<std::byte[]>(row_bytes * matrix.rows);
  wide.data = memory.get();
  wide.owner = memory;
  ForEachBand(matrix, [&](int32_t first, int32_t end) {
    std::vector<float> values(matrix.cols);
    for (int32_t row = first; row < end; ++row) {
      DecodeRow(matrix, row, values.data());
      Convert(values.data(), DType::kFloat32, memory.get() + row * row_bytes,
              dtype, values.size());
    }
  });
  return wide;
}

HostMatrix QuantizedToFp8(const HostMatrix& matrix) {
  const int64_t cols = matrix.cols;
  const int32_t blocks = DivideUp(matrix.cols, kFp8Block);
  const int64_t scale_count =
      int64_t{DivideUp(matrix.rows, kFp8Block)} * blocks;
  const auto memory = std::make_shared_for_overwrite<float[]>(
      scale_count + (matrix.rows * cols + 3) / 4);
  auto* codes = reinterpret_cast<uint8_t*>(memory.get() + scale_count);
  ForEachBand(matrix, [&](int32_t first, int32_t end) {
    std::vector<float> values((end - first) * cols);
    float* scales = memory.get() + int64_t{first / kFp8Block} * blocks;
    std::fill_n(scales, blocks, 0.0f);
    for (int32_t row = first; row < end; ++row) {
      float* own = &values[(row - first) * cols];
      DecodeRow(matrix, row, own);
      for (int64_t i = 0; i < cols; ++i) {
        float& largest = scales[i / kFp8Block];
        largest = std::max(largest, std::abs(own[i]));
      }
    }
    for (int32_t i = 0; i < blocks; ++i) {
      scales[i] = std::max(scales[i] / kFp8Max, 0x1p-126f);
    }
    for (int32_t row = first; row < end; ++row) {
      for (int64_t i = 0; i < cols; ++i) {
        codes[row * cols + i] = FloatToFp8(values[(row - first) * cols + i] /
                                           scales[i / kFp8Block]);
      }
    }
  });
  return {.data = codes,
          .rows = matrix.rows,
          .cols = matrix.cols,
          .encoding = Encoding::kFp8,
          .scales = {.data = memory.get(),
                     .block_rows = kFp8Block,
                     .block_cols = kFp8Block,
                     .stride = blocks},
          .owner = memory};
}

}  // namespace baton::kernels
