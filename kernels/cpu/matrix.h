#ifndef BATON_KERNELS_CPU_MATRIX_H_
#define BATON_KERNELS_CPU_MATRIX_H_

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
class CpuMatrix final : public Matrix {
 public:
  // As Device::LoadMatrix. Null, with the cause in `error`, on failure.
  static std::unique_ptr<CpuMatrix> Load(std::span<const HostMatrix> parts,
                                         DType activations, std::string& error);

  DType dtype() const { return dtype_; }
  size_t row_bytes() const { return row_bytes_; }

  // Not necessarily aligned.
  const std::byte* Row(int32_t row) const {
    const Part* part = parts_.data();
    for (; row >= part->rows; ++part) row -= part->rows;
    return part->data + row * row_bytes_;
  }

 private:
  struct Part {
    const std::byte* data;
    int32_t rows;
    Buffer copy;  // Owns `data` if the part was converted.
  };

  CpuMatrix(int32_t rows, int32_t cols, DType dtype)
      : Matrix(rows, cols), dtype_(dtype), row_bytes_(cols * SizeOf(dtype)) {}

  DType dtype_;
  size_t row_bytes_;
  std::vector<Part> parts_;
};

}  // namespace baton::kernels::cpu

#endif  // BATON_KERNELS_CPU_MATRIX_H_
