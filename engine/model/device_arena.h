// Owns what a worker keeps on its device for life, and adds up its size.
#ifndef BATON_ENGINE_MODEL_DEVICE_ARENA_H_
#define BATON_ENGINE_MODEL_DEVICE_ARENA_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/model/weights.h"
#include "kernels/device.h"
#include "kernels/expert_ops.h"

namespace baton {

// After a failure every call returns null and status() says why, so a caller
// checks once, before using any result. Not thread-safe.
class DeviceArena {
 public:
  // `device` outlives the arena, and is idle when the arena is destroyed.
  explicit DeviceArena(kernels::Device& device) : device_(device) {}

  template <typename T>
  T* Array(size_t count) {
    return static_cast<T*>(Allocate(count * sizeof(T)));
  }
  // Host memory for downloads.
  template <typename T>
  T* HostArray(size_t count) {
    return static_cast<T*>(
        Keep(device_.AllocateHost(count * sizeof(T)), count * sizeof(T)));
  }
  kernels::Rows Rows(kernels::DType dtype, int32_t rows, int32_t cols);
  // Every row starts on a 16-byte boundary, whatever its width.
  static int64_t StrideOf(int32_t cols) { return (int64_t{cols} + 7) / 8 * 8; }

  template <typename T>
  const T* Copy(std::span<const T> values) {
    T* copy = Array<T>(values.size());
    if (copy != nullptr) {
      device_.Upload(values.data(), copy, values.size_bytes());
    }
    return copy;
  }
  const float* Floats(std::span<const float> values) { return Copy(values); }

  // `parts` must outlive the arena.
  const kernels::Matrix* Matrix(std::span<const kernels::HostMatrix> parts,
                                kernels::DType dtype);

  // The same for `experts`, one for each that `shape` holds.
  const kernels::ExpertWeights* Experts(const kernels::ExpertShape& shape,
                                        std::span<const StoredExpert> experts);

  kernels::Device& device() const { return device_; }
  size_t bytes() const { return bytes_; }
  const absl::Status& status() const { return status_; }

 private:
  void* Allocate(size_t bytes);
  void* Keep(kernels::Buffer buffer, size_t bytes);
  void FailToLoad();

  kernels::Device& device_;
  std::vector<kernels::Buffer> buffers_;
  std::vector<std::unique_ptr<kernels::Matrix>> matrices_;
  std::vector<std::unique_ptr<kernels::ExpertWeights>> experts_;
  size_t bytes_ = 0;
  absl::Status status_;
};

}  // namespace baton

#endif  // BATON_ENGINE_MODEL_DEVICE_ARENA_H_
