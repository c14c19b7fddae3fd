#ifndef BATON_KERNELS_CPU_MATRIX_H_
#define BATON_KERNELS_CPU_MATRIX_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace baton::kernels::cpu {

// Row-major weights, in float32 or bfloat16. A part that already has that type
// is read where it lies, so processes that map one checkpoint share its pages.
// So is a quantised one, which makes the type float32.
class CpuMatrix final : public Matrix {
 public:
  // As Device::LoadMatrix. Null, with the cause in `error`, on failure.
  static std::unique_ptr<CpuMatrix> Load(std::span<const HostMatrix> parts,
                                         DType activations, std::string& error);

  DType dtype() const { return dtype_; }
  size_t row_bytes() const { return row_bytes_; }

  bool quantized() const { return quantized_; }

  // Of a matrix that is not quantised. Not necessarily aligned.
  const std::byte* Row(int32_t row) const {
    const HostMatrix& part = PartWith(row);
    return part.Row(row);
  }
  // Sets `rows` to the rows from `first` on, for less than a call for each.
  void ListRows(int32_t first, std::span<const std::byte*> rows) const {
    for (size_t done = 0; done < rows.size();) {
      int32_t row = first + static_cast<int32_t>(done);
      const HostMatrix& part = PartWith(row);
      const size_t stride = part.stride_bytes();
      const size_t end = std::min(rows.size(), done + (part.rows - row));
      for (const std::byte* at = part.Row(row); done < end; at += stride) {
        rows[done++] = at;
      }
    }
  }
  // Of one that is. Returns `to`, which has room for a row.
  const std::byte* Decode(int32_t row, float* to) const {
    const HostMatrix& part = PartWith(row);
    DecodeRow(part, row, to);
    return reinterpret_cast<const std::byte*>(to);
  }

 private:
  // Also makes `row` relative to that part.
  const HostMatrix& PartWith(int32_t& row) const {
    const HostMatrix* part = parts_.data();
    for (; row >= part->rows; ++part) row -= part->rows;
    return *part;
  }

  CpuMatrix(int32_t rows, int32_t cols, DType dtype)
      : Matrix(rows, cols), dtype_(dtype), row_bytes_(cols * SizeOf(dtype)) {}

  DType dtype_;
  size_t row_bytes_;
  bool quantized_ = false;
  std::vector<HostMatrix> parts_;
};

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_MATRIX_H_
