// Owners for the CUDA runtime's handles, and a device's sticky failure.
#ifndef BATON_KERNELS_CUDA_RUNTIME_H_
#define BATON_KERNELS_CUDA_RUNTIME_H_

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

#include "kernels/device.h"

namespace baton::kernels::cuda {

template <typename Handle, auto kDestroy>
struct Destroyer {
  void operator()(Handle handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedExecutable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Remembers the first failure. Any thread may use it.
class Failure {
 public:
  bool ok() const { return !failed_.load(std::memory_order_acquire); }
  std::string message() const;

  // Returns false, so that a caller can return it.
  bool Set(std::string message);
  // Whether `status` is success. `what` names the attempt.
  bool Check(cudaError_t status, std::string_view what);

 private:
  mutable std::mutex mutex_;
  std::string message_;  // Guarded by mutex_.
  std::atomic<bool> failed_ = false;
};

// Where kernels run, and what their launches are sized by. Owns nothing.
struct Queue {
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // For one block.
  // Whether a kernel may start before the one ahead of it has finished.
  bool overlap = false;
  // Whether the kernels were built for sm_90a, with its warpgroup products.
  bool warpgroups = false;
};

// Device memory that an op may use until the next op starts. Owns nothing.
struct Scratch {
  void* data = nullptr;
  size_t bytes = 0;
};

// These act on the calling thread's device, and return null on failure.
Buffer AllocateOnDevice(size_t bytes);
Buffer AllocatePinned(size_t bytes);
OwnedStream CreateStream(bool urgent, Failure& failure);
OwnedEvent CreateEvent(unsigned flags, Failure& failure);
// A graph of what `body` queues on `stream`.
OwnedExecutable CaptureStream(cudaStream_t stream, Failure& failure,
                              const std::function<void()>& body);

template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// Kernels move 16 bytes at a time.
inline constexpr int kChunkBytes = 16;
inline constexpr int kChunk = 8;  // The same in bfloat16 elements.

inline bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kChunkBytes == 0;
}

// Whether every row starts on a chunk.
inline bool IsAligned(const Rows& rows) {
  return IsAligned(rows.data) &&
         rows.stride * SizeOf(rows.dtype) % kChunkBytes == 0;
}

// Whether every row is whole chunks of bfloat16.
inline bool IsChunked(const Rows& rows) {
  return rows.dtype == DType::kBFloat16 && IsAligned(rows) &&
         rows.cols % kChunk == 0;
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_RUNTIME_H_
