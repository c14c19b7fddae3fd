// Copies to the device by way of pinned memory, so that the source is free as
// soon as the call returns and the stream is not waited for.
#ifndef BATON_KERNELS_CUDA_UPLOAD_RING_H_
#define BATON_KERNELS_CUDA_UPLOAD_RING_H_

#include <cstddef>
#include <vector>

#include "kernels/cuda/runtime.h"
#include "kernels/host_matrix.h"

namespace baton::kernels::cuda {

// One thread at a time may use it, with the queue's device current. Its copies
// must have finished before it is destroyed.
class UploadRing {
 public:
  // Sets `failure`, which must outlive this, if there is no pinned memory.
  UploadRing(cudaStream_t stream, int slabs, Failure& failure);

  // These block only while every slab is still being read.
  void Upload(const void* from, void* to, size_t bytes);
  // Its rows arrive side by side, as bfloat16 if it is plain, without scales.
  void Upload(const HostMatrix& from, void* to);

 private:
  static constexpr size_t kSlabBytes = size_t{2} << 20;

  // Calls fill(staged, offset, size) for each piece of the copy.
  template <typename Fill>
  void Stage(void* to, size_t bytes, const Fill& fill);

  cudaStream_t stream_;
  Failure& failure_;
  Buffer memory_;
  std::vector<OwnedEvent> drained_;  // For each slab.
  size_t slab_ = 0;
  size_t used_ = 0;  // Of that slab.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_UPLOAD_RING_H_
