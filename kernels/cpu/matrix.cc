#include "kernels/cpu/matrix.h"

#include <utility>

#include "kernels/cpu/memory.h"

namespace baton::kernels::cpu {

std::unique_ptr<CpuMatrix> CpuMatrix::Load(std::span<const HostMatrix> parts,
                                           DType activations,
                                           std::string& error) {
  int32_t rows = 0;
  // Widening bfloat16 is exact, so such weights serve either activation type.
  DType dtype = DType::kBFloat16;
  for (const HostMatrix& part : parts) {
    if (part.cols != parts[0].cols) {
      error = "cannot stack matrices of widths " +
              std::to_string(parts[0].cols) + " and " +
              std::to_string(part.cols);
      return nullptr;
    }
    rows += part.rows;
    if (part.dtype != DType::kBFloat16 && activations == DType::kFloat32) {
      dtype = DType::kFloat32;
    }
  }
  if (rows <= 0 || parts[0].cols <= 0) {
    error = "cannot load an empty matrix";
    return nullptr;
  }

  std::unique_ptr<CpuMatrix> matrix(new CpuMatrix(rows, parts[0].cols, dtype));
  for (const HostMatrix& part : parts) {
    Buffer copy;
    if (part.dtype != dtype) {
      const size_t bytes = part.rows * matrix->row_bytes();
      copy = AllocateLazily(bytes);
      if (copy == nullptr) {
        error = "no memory for " + std::to_string(bytes) + " bytes of weights";
        return nullptr;
      }
      Convert(part.data, part.dtype, copy.get(), dtype, bytes / SizeOf(dtype));
    }
    const void* data = copy == nullptr ? part.data : copy.get();
    matrix->parts_.push_back(
        {static_cast<const std::byte*>(data), part.rows, std::move(copy)});
  }
  return matrix;
}

}  // namespace baton::kernels::cpu
