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
  const int64_t stride = StrideOf(cols);
  return {Allocate(SizeOf(dtype) * rows * stride), dtype, rows, cols, stride};
}

void DeviceArena::FailToLoad() {
  status_ = ResourceExhausted("cannot load the weights onto {}: {}",
                              device_.info().name, device_.error());
}

const kernels::Matrix* DeviceArena::Matrix(
    std::span<const kernels::HostMatrix> parts, DType dtype) {
  if (!status_.ok()) return nullptr;
  std::unique_ptr<kernels::Matrix> matrix = device_.LoadMatrix(parts, dtype);
  if (!matrix) {
    FailToLoad();
    return nullptr;
  }
  for (const kernels::HostMatrix& part : parts)
    bytes_ += HeldBytes(part, dtype);
  return matrices_.emplace_back(std::move(matrix)).get();
}

const kernels::ExpertWeights* DeviceArena::Experts(
    const kernels::ExpertShape& shape, std::span<const StoredExpert> experts) {
  if (!status_.ok()) return nullptr;
  kernels::ExpertWeights* weights =
      experts_.emplace_back(device_.experts().NewWeights(shape)).get();
  const auto take = [&](const Weights& matrix) {
    bytes_ += matrix.Bytes(shape.dtype);
    return matrix.Converted(shape.dtype);
  };
  for (int32_t i = 0; i < shape.held_count(); ++i) {
    const auto& [gate, up, down] = experts[i];
    if (weights == nullptr ||
        !weights->Load(i, {take(gate), take(up), take(down)})) {
      FailToLoad();
      return nullptr;
    }
  }
  return weights;
}

}  // namespace baton
