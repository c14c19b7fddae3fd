// The events, timestamps and graphs that the CUDA Device hands out.
#ifndef BATON_KERNELS_CUDA_STREAM_OBJECTS_H_
#define BATON_KERNELS_CUDA_STREAM_OBJECTS_H_

#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {

class CudaEvent final : public Event {
 public:
  CudaEvent(OwnedEvent event, Failure& failure)
      : event_(std::move(event)), failure_(failure) {}

  // The runtime has no wait with a deadline, so this polls: eagerly at first,
  // then leaving the core to others.
  State Wait(std::chrono::microseconds timeout) override {
    using std::chrono::microseconds;
    const auto start = std::chrono::steady_clock::now();
    while (failure_.ok()) {
      const cudaError_t status = cudaEventQuery(event_.get());
      if (status != cudaErrorNotReady) {
        // A collective that gives up sets the failure from another thread.
        return failure_.Check(status, "running on the GPU") && failure_.ok()
                   ? State::kDone
                   : State::kFailed;
      }
      const auto waited = std::chrono::duration_cast<microseconds>(
          std::chrono::steady_clock::now() - start);
      if (waited >= timeout) return State::kPending;
      if (waited < microseconds(500)) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(microseconds(20));
      }
    }
    return State::kFailed;
  }

 private:
  OwnedEvent event_;  // Null only after a failure.
  Failure& failure_;
};

class CudaTimestamp final : public Timestamp {
 public:
  explicit CudaTimestamp(OwnedEvent event) : event_(std::move(event)) {}

  double SecondsSince(const Timestamp& earlier) const override {
    float milliseconds = 0;
    cudaEventElapsedTime(
        &milliseconds, static_cast<const CudaTimestamp&>(earlier).event_.get(),
        event_.get());
    return milliseconds / 1e3;
  }

 private:
  OwnedEvent event_;  // Null only after a failure.
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraphExec_t graph, std::function<void(cudaGraphExec_t)> launch)
      : graph_(graph), launch_(std::move(launch)) {}

  void Launch() override { launch_(graph_.get()); }

 private:
  OwnedExecutable graph_;
  std::function<void(cudaGraphExec_t)> launch_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_STREAM_OBJECTS_H_
