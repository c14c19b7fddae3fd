#include "engine/model/device_arena.h"

#include <utility>

#include "common/status.h"

namespace baton {

using kernels::DType;

void* DeviceArena::Allocate(size_t bytes) {
  if (!status_.ok()) return nullptr;
  bytes_ += bytes;
  return Keep(device_.Allocate(bytes), bytes);
}

void* DeviceArena::Keep(kernels::Buffer buffer, size_t bytes) {
  if (!buffer) {
    status_.Update(ResourceExhausted(
        "{} is out of memory: {} MiB more are needed, and {} MiB are free",
        device_.info().name, (bytes >> 20) + 1, device_.memory().free >> 20));
  }
  return buffers_.emplace_back(std::move(buffer)).get();
}

kernels::Rows DeviceArena::Rows(DType dtype, int32_t rows, int32_t cols) {
  // Every row starts on a 16-byte boundary, whatever its width.
  const int64_t stride = (int64_t{cols} + 7) / 8 * 8;
  return {Allocate(SizeOf(dtype) * rows * stride), dtype, rows, cols, stride};
}

const float* DeviceArena::Floats(std::span<const float> values) {
  auto* data = Array<float>(values.size());
  if (data != nullptr) device_.Upload(values.data(), data, values.size_bytes());
  return data;
}

const float* DeviceArena::Vector(std::span<const kernels::HostMatrix> parts,
                                 DType dtype) {
  if (parts.empty()) return nullptr;
  std::vector<float> values;
  for (const kernels::HostMatrix& part : parts) {
    values.resize(values.size() + part.cols);
    kernels::Convert(part.data, part.dtype, &values[values.size() - part.cols],
                     DType::kFloat32, part.cols);
  }
  if (dtype == DType::kBFloat16) {
    for (float& value : values) {
      value = kernels::BFloat16ToFloat(kernels::FloatToBFloat16(value));
    }
  }
  return Floats(values);
}

const kernels::Matrix* DeviceArena::Matrix(
    std::span<const kernels::HostMatrix> parts, DType dtype) {
  if (!status_.ok()) return nullptr;
  std::unique_ptr<kernels::Matrix> matrix = device_.LoadMatrix(parts, dtype);
  if (!matrix) {
    status_ = ResourceExhausted("cannot load the weights onto {}: {}",
                                device_.info().name, device_.error());
    return nullptr;
  }
  bytes_ += SizeOf(dtype) * matrix->rows() * matrix->cols();
  return matrices_.emplace_back(std::move(matrix)).get();
}

}  // namespace baton
