// Copies and checksums pages on a stream of its own, ahead of the model's work.
#ifndef BATON_KERNELS_CUDA_PAGE_MOVER_H_
#define BATON_KERNELS_CUDA_PAGE_MOVER_H_

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// Any thread may call it with the device current; callers take turns.
class PageMover {
 public:
  // Runs on the device of `queue`. Sets `failure`, which must outlive this, if
  // it cannot.
  PageMover(const Queue& queue, Failure& failure);

  // As Device::ChecksumPages and Device::CopyPages.
  bool Checksum(const PageSlices& slices, std::span<uint64_t> sums);
  bool Copy(const PageSlices& from, const PageSlices& to);

 private:
  static constexpr size_t kPagesAtOnce = 1024;

  struct Round {
    uint64_t sums[kPagesAtOnce];
    int32_t pages[2][kPagesAtOnce];
  };

  // Puts part of `slices`' list in the host's round, and returns the same part
  // as the device will see it after Upload.
  PageSlices Stage(const PageSlices& slices, size_t first, int list);
  bool Upload();
  bool Check(cudaError_t status);
  Round& host() { return *static_cast<Round*>(on_host_.get()); }
  Round* device() { return static_cast<Round*>(on_device_.get()); }

  Failure& failure_;
  OwnedStream stream_;
  Queue queue_;
  std::mutex mutex_;
  Buffer on_host_;    // A Round, guarded by mutex_.
  Buffer on_device_;  // Likewise.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_PAGE_MOVER_H_
