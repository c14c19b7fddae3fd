// cuBLASLt, loaded at run time so that programs start where it is missing.
#ifndef BATON_KERNELS_CUDA_CUBLAS_LT_H_
#define BATON_KERNELS_CUDA_CUBLAS_LT_H_

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

using Algorithm = cublasLtMatmulAlgo_t;

// Computes plain products: no bias, no gate, and aligned outputs. One thread
// at a time may use it, on the device that was current when it was opened.
class CublasLt {
 public:
  // Null, with `failure` set, if the library cannot be loaded.
  static std::unique_ptr<CublasLt> Open(Failure& failure);

  CublasLt(const CublasLt&) = delete;
  CublasLt& operator=(const CublasLt&) = delete;
  ~CublasLt();

  // Lets Suggest offer algorithms that split sums, and gives them ample room.
  // Comes before any graph that has a product.
  void AllowSplits(Failure& failure);
  bool splits() const { return splits_; }

  // Up to `count` algorithms, the library's favourite first.
  std::vector<Algorithm> Suggest(const Product& product, int count) const;

  // False if the algorithm cannot run this product.
  bool Run(const Algorithm& algorithm, const Product& product,
           cudaStream_t stream) const;

 private:
  struct Api;
  class Description;

  explicit CublasLt(const Api& api) : api_(api) {}

  const Api& api_;
  cublasLtHandle_t handle_ = nullptr;
  Buffer workspace_;
  bool splits_ = false;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_CUBLAS_LT_H_
