#include "kernels/cpu/matrix.h"

#include "kernels/cpu/memory.h"

namespace baton::kernels::cpu {

std::unique_ptr<CpuMatrix> CpuMatrix::Load(std::span<const HostMatrix> parts,
                                           DType activations,
                                           std::string& error) {
  int32_t rows = 0;
  // Widening bfloat16 is exact, so such weights serve either activation type.
  DType dtype = DType::kBFloat16;
  bool quantized = false;
  for (const HostMatrix& part : parts) {
    if (part.cols != parts[0].cols) {
      error = "cannot stack matrices of widths " +
              std::to_string(parts[0].cols) + " and " +
              std::to_string(part.cols);
      return nullptr;
    }
    rows += part.rows;
    quantized |= part.encoding != Encoding::kPlain;
    if (part.dtype != DType::kBFloat16 && activations == DType::kFloat32) {
      dtype = DType::kFloat32;
    }
  }
  if (rows <= 0 || parts[0].cols <= 0) {
    error = "cannot load an empty matrix";
    return nullptr;
  }
  if (quantized) dtype = DType::kFloat32;

  std::unique_ptr<CpuMatrix> matrix(new CpuMatrix(rows, parts[0].cols, dtype));
  matrix->quantized_ = quantized;
  for (const HostMatrix& part : parts) {
    if (quantized || part.dtype == dtype) {
      matrix->parts_.push_back(part);
      continue;
    }
    const size_t bytes = part.rows * matrix->row_bytes();
    const std::shared_ptr<void> copy = AllocateLazily(bytes);
    if (copy == nullptr) {
      error = "no memory for " + std::to_string(bytes) + " bytes of weights";
      return nullptr;
    }
    for (int32_t row = 0; row < part.rows; ++row) {
      Convert(part.Row(row), part.dtype,
              static_cast<std::byte*>(copy.get()) + row * matrix->row_bytes(),
              dtype, part.cols);
    }
    matrix->parts_.push_back({.data = copy.get(),
                              .dtype = dtype,
                              .rows = part.rows,
                              .cols = part.cols,
                              .owner = copy});
  }
  return matrix;
}

}  // namespace baton::kernels::cpu
