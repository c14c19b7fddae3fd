// Loads weights, and knows which are loaded. Used as its Device is.
#ifndef BATON_KERNELS_CUDA_MATRIX_STORE_H_
#define BATON_KERNELS_CUDA_MATRIX_STORE_H_

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/runtime.h"
#include "kernels/cuda/upload_ring.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {

// The row-major bfloat16 weights of a matrix from a MatrixStore.
const Rows& WeightsOf(const Matrix& matrix);

class MatrixStore {
 public:
  // Both must outlive this, which must outlive its matrices.
  MatrixStore(const Queue& queue, Failure& failure)
      : queue_(queue), failure_(failure) {}

  // As Device::LoadMatrix. The parts are not read after it returns.
  std::unique_ptr<Matrix> Load(std::span<const HostMatrix> parts, DType dtype);

  // Queues a copy of `part`, as bfloat16. It is not read after this returns.
  void Upload(const HostMatrix& part, std::byte* to);

  // Frees the memory that loading took, and returns the live matrices.
  std::vector<Rows> FinishLoading();

 private:
  const Queue& queue_;
  Failure& failure_;
  std::vector<UploadRing> rings_;  // One for each loading thread.
  std::list<Rows> loaded_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_MATRIX_STORE_H_
