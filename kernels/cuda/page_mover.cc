#include "kernels/cuda/page_mover.h"

#include <algorithm>

#include "kernels/cuda/kernels.h"

namespace baton::kernels::cuda {

PageMover::PageMover(const Queue& queue, Failure& failure)
    : failure_(failure),
      stream_(CreateStream(/*urgent=*/true, failure)),
      queue_(queue),
      on_host_(AllocatePinned(sizeof(Round))),
      on_device_(AllocateOnDevice(sizeof(Round))) {
  queue_.stream = stream_.get();
  if (on_host_ == nullptr || on_device_ == nullptr) {
    failure.Set("out of memory for moving pages");
    return;
  }
  // Loading a kernel can wait for the whole card, so do it while that is idle.
  uint64_t sum = 0;
  const int32_t pages[] = {0, 1};
  const PageSlices first{
      on_device_.get(), kChunkBytes, kChunkBytes, {&pages[0], 1}};
  const PageSlices second{
      on_device_.get(), kChunkBytes, kChunkBytes, {&pages[1], 1}};
  Checksum(second, {&sum, 1});
  Copy(first, second);
}

bool PageMover::Checksum(const PageSlices& slices, std::span<uint64_t> sums) {
  const std::lock_guard lock(mutex_);
  for (size_t first = 0; first < slices.pages.size(); first += kPagesAtOnce) {
    const PageSlices part = Stage(slices, first, 0);
    const size_t count = part.pages.size();
    std::fill_n(host().sums, count, 0);
    if (!Upload() || !Check(LaunchChecksum(queue_, part, device()->sums)) ||
        !Check(cudaMemcpyAsync(host().sums, device()->sums,
                               count * sizeof(uint64_t), cudaMemcpyDeviceToHost,
                               queue_.stream)) ||
        !Check(cudaStreamSynchronize(queue_.stream))) {
      return false;
    }
    std::copy_n(host().sums, count, &sums[first]);
  }
  return true;
}

bool PageMover::Copy(const PageSlices& from, const PageSlices& to) {
  const std::lock_guard lock(mutex_);
  for (size_t first = 0; first < from.pages.size(); first += kPagesAtOnce) {
    const PageSlices sources = Stage(from, first, 0);
    const PageSlices destinations = Stage(to, first, 1);
    if (!Upload() || !Check(LaunchCopyPages(queue_, sources, destinations)) ||
        !Check(cudaStreamSynchronize(queue_.stream))) {
      return false;
    }
  }
  return true;
}

PageSlices PageMover::Stage(const PageSlices& slices, size_t first, int list) {
  const size_t count = std::min(kPagesAtOnce, slices.pages.size() - first);
  std::copy_n(&slices.pages[first], count, host().pages[list]);
  return {
      slices.base, slices.stride, slices.bytes, {device()->pages[list], count}};
}

bool PageMover::Upload() {
  return Check(cudaMemcpyAsync(device(), &host(), sizeof(Round),
                               cudaMemcpyHostToDevice, queue_.stream));
}

bool PageMover::Check(cudaError_t status) {
  return failure_.Check(status, "moving pages");
}

}  // namespace baton::kernels::cuda
