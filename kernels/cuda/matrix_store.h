// Loads weights, and knows which are loaded. Used as its Device is.
#ifndef BATON_KERNELS_CUDA_MATRIX_STORE_H_
#define BATON_KERNELS_CUDA_MATRIX_STORE_H_

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/quantized/kernels.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/upload_ring.h"
#include "kernels/device.h"

namespace baton::kernels::cuda {

// A run of a matrix's rows that have one encoding.
struct Band {
  bool is_quantized() const { return quantized.encoding != Encoding::kPlain; }

  int32_t first_row = 0;
  int32_t rows = 0;
  // One of these.
  Rows plain;  // Row-major bfloat16.
  QuantizedWeights quantized;
};

// Of a matrix from a MatrixStore.
std::span<const Band> BandsOf(const Matrix& matrix);
// Of one that is plain throughout.
const Rows& WeightsOf(const Matrix& matrix);

class MatrixStore {
 public:
  // Both must outlive this, which must outlive its matrices.
  MatrixStore(const Queue& queue, Failure& failure)
      : queue_(queue), failure_(failure) {}

  // As Device::LoadMatrix. The parts are not read after it returns.
  std::unique_ptr<Matrix> Load(std::span<const HostMatrix> parts, DType dtype);

  // These queue their work, and do not read `part` after they return.
  // As UploadRing::Upload.
  void Upload(const HostMatrix& part, std::byte* to);
  // As LaunchPackWeights.
  void Pack(const HostMatrix& part, const QuantizedWeights& to, int32_t expert,
            int32_t first_line);

  // Frees the memory that loading took, and returns the live plain bands.
  std::vector<Rows> FinishLoading();

 private:
  const Queue& queue_;
  Failure& failure_;
  std::vector<UploadRing> rings_;  // One for each loading thread.
  Buffer staging_;                 // A quantised part, until it is packed.
  size_t staging_bytes_ = 0;
  std::list<std::span<const Band>> loaded_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_MATRIX_STORE_H_
