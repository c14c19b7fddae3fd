#include "kernels/cuda/runtime.h"

#include <algorithm>
#include <utility>

namespace baton::kernels::cuda {
namespace {

Buffer AllocateWith(cudaError_t (*allocate)(void**, size_t),
                    cudaError_t (*release)(void*), size_t bytes) {
  void* data = nullptr;
  if (allocate(&data, std::max<size_t>(bytes, 1)) != cudaSuccess) {
    cudaGetLastError();  // Or a library would take the error for its own.
    return nullptr;
  }
  return {data, release};
}

}  // namespace

std::string Failure::message() const {
  const std::lock_guard lock(mutex_);
  return message_;
}

bool Failure::Set(std::string message) {
  const std::lock_guard lock(mutex_);
  if (message_.empty()) message_ = std::move(message);
  failed_.store(true, std::memory_order_release);
  return false;
}

bool Failure::Check(cudaError_t status, std::string_view what) {
  return status == cudaSuccess ||
         Set(std::string(what) + ": " + cudaGetErrorString(status) + " (" +
             cudaGetErrorName(status) + ")");
}

Buffer AllocateOnDevice(size_t bytes) {
  return AllocateWith(cudaMalloc, cudaFree, bytes);
}

Buffer AllocatePinned(size_t bytes) {
  return AllocateWith(cudaMallocHost, cudaFreeHost, bytes);
}

OwnedStream CreateStream(bool urgent, Failure& failure) {
  int lowest = 0;
  int highest = 0;
  cudaStream_t stream = nullptr;
  if (failure.Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest),
                    "reading stream priorities")) {
    failure.Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                               urgent ? highest : lowest),
                  "creating a stream");
  }
  return OwnedStream(stream);
}

OwnedExecutable CaptureStream(cudaStream_t stream, Failure& failure,
                              const std::function<void()>& body) {
  // Thread-local, so that other threads may go on using the device.
  if (!failure.Check(
          cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
          "starting a graph")) {
    return nullptr;
  }
  body();
  cudaGraph_t captured = nullptr;
  failure.Check(cudaStreamEndCapture(stream, &captured), "capturing a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(captured);
  cudaGraphExec_t executable = nullptr;
  if (failure.ok()) {
    failure.Check(cudaGraphInstantiate(&executable, captured),
                  "building a graph");
  }
  return OwnedExecutable(executable);
}

OwnedEvent CreateEvent(unsigned flags, Failure& failure) {
  cudaEvent_t event = nullptr;
  failure.Check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return OwnedEvent(event);
}

}  // namespace baton::kernels::cuda
