// Checksums pages on a stream of its own, ahead of the model's work.
#ifndef BATON_KERNELS_CUDA_PAGE_CHECKSUMMER_H_
#define BATON_KERNELS_CUDA_PAGE_CHECKSUMMER_H_

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

class PageChecksummer {
 public:
  // Runs on the device of `queue`. Sets `failure`, which must outlive this, if
  // it cannot.
  PageChecksummer(const Queue& queue, Failure& failure);

  // As Device::ChecksumPages. Any thread may call it with the device current;
  // callers take turns.
  bool Run(const void* pool, size_t page_bytes, std::span<const int32_t> pages,
           std::span<uint64_t> sums);

 private:
  static constexpr size_t kPagesAtOnce = 1024;

  struct Round {
    uint64_t sums[kPagesAtOnce];
    int32_t pages[kPagesAtOnce];
  };

  Failure& failure_;
  OwnedStream stream_;
  Queue queue_;
  std::mutex mutex_;
  Buffer on_host_;    // A Round, guarded by mutex_.
  Buffer on_device_;  // Likewise.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_PAGE_CHECKSUMMER_H_
