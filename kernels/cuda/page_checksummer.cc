#include "kernels/cuda/page_checksummer.h"

#include <algorithm>

#include "kernels/cuda/kernels.h"

namespace baton::kernels::cuda {

PageChecksummer::PageChecksummer(const Queue& queue, Failure& failure)
    : failure_(failure),
      stream_(CreateStream(/*urgent=*/true, failure)),
      queue_(queue),
      on_host_(AllocatePinned(sizeof(Round))),
      on_device_(AllocateOnDevice(sizeof(Round))) {
  queue_.stream = stream_.get();
  if (on_host_ == nullptr || on_device_ == nullptr) {
    failure.Set("out of memory for checksums");
    return;
  }
  // Loading a kernel can wait for the whole card, so do it while that is idle.
  uint64_t sum = 0;
  const int32_t page = 0;
  Run(on_device_.get(), kChunkBytes, {&page, 1}, {&sum, 1});
}

bool PageChecksummer::Run(const void* pool, size_t page_bytes,
                          std::span<const int32_t> pages,
                          std::span<uint64_t> sums) {
  const auto check = [&](cudaError_t status) {
    return failure_.Check(status, "checksumming pages");
  };
  const std::lock_guard lock(mutex_);
  auto* host = static_cast<Round*>(on_host_.get());
  auto* device = static_cast<Round*>(on_device_.get());
  for (size_t first = 0; first < pages.size(); first += kPagesAtOnce) {
    const size_t count = std::min(kPagesAtOnce, pages.size() - first);
    std::fill_n(host->sums, count, 0);
    std::copy_n(&pages[first], count, host->pages);
    if (!check(cudaMemcpyAsync(device, host, sizeof(Round),
                               cudaMemcpyHostToDevice, queue_.stream)) ||
        !check(LaunchChecksum(queue_, pool, page_bytes, device->pages,
                              static_cast<int32_t>(count), device->sums)) ||
        !check(cudaMemcpyAsync(host->sums, device->sums,
                               count * sizeof(uint64_t), cudaMemcpyDeviceToHost,
                               queue_.stream)) ||
        !check(cudaStreamSynchronize(queue_.stream))) {
      return false;
    }
    std::copy_n(host->sums, count, &sums[first]);
  }
  return true;
}

}  // namespace baton::kernels::cuda
