#include "kernels/cuda/upload_ring.h"

#include <algorithm>
#include <cstring>

namespace baton::kernels::cuda {

UploadRing::UploadRing(cudaStream_t stream, int slabs, Failure& failure)
    : stream_(stream),
      failure_(failure),
      memory_(AllocatePinned(slabs * kSlabBytes)) {
  if (memory_ == nullptr) failure.Set("out of pinned host memory for uploads");
  for (int i = 0; i < slabs; ++i) {
    drained_.push_back(CreateEvent(cudaEventDisableTiming, failure));
  }
}

template <typename Fill>
void UploadRing::Stage(void* to, size_t bytes, const Fill& fill) {
  const auto check = [&](cudaError_t status) {
    return failure_.Check(status, "copying to the GPU");
  };
  for (size_t done = 0; done < bytes && failure_.ok();) {
    if (used_ == kSlabBytes) {
      check(cudaEventRecord(drained_[slab_].get(), stream_));
      slab_ = (slab_ + 1) % drained_.size();
      used_ = 0;
      check(cudaEventSynchronize(drained_[slab_].get()));
    }
    std::byte* staged =
        static_cast<std::byte*>(memory_.get()) + slab_ * kSlabBytes + used_;
    const size_t size = std::min(bytes - done, kSlabBytes - used_);
    fill(staged, done, size);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, size,
                          cudaMemcpyHostToDevice, stream_));
    used_ += RoundUp(size, 256);
    done += size;
  }
}

void UploadRing::Upload(const void* from, void* to, size_t bytes) {
  Stage(to, bytes, [&](void* staged, size_t offset, size_t size) {
    std::memcpy(staged, static_cast<const std::byte*>(from) + offset, size);
  });
}

void UploadRing::Upload(const HostMatrix& from, void* to) {
  constexpr size_t kSize = SizeOf(DType::kBFloat16);
  const bool plain = from.encoding == Encoding::kPlain;
  const size_t row_bytes = plain ? from.cols * kSize : from.BytesOf(from.cols);
  Stage(to, from.rows * row_bytes,
        [&](std::byte* staged, size_t offset, size_t size) {
          for (const size_t end = offset + size; offset < end;) {
            const std::byte* row =
                from.Row(static_cast<int32_t>(offset / row_bytes));
            const size_t skipped = offset % row_bytes;
            const size_t bytes = std::min(row_bytes - skipped, end - offset);
            if (plain) {
              Convert(row + skipped / kSize * SizeOf(from.dtype), from.dtype,
                      staged, DType::kBFloat16, bytes / kSize);
            } else {
              std::memcpy(staged, row + skipped, bytes);
            }
            staged += bytes;
            offset += bytes;
          }
        });
}

}  // namespace baton::kernels::cuda
