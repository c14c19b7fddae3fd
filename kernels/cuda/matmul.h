// Sends each product to an own kernel or to a library algorithm that has been
// seen to give the same bits, or else to MultiplyQuantized. Used as its Device
// is.
#ifndef BATON_KERNELS_CUDA_MATMUL_H_
#define BATON_KERNELS_CUDA_MATMUL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <utility>

#include "kernels/cuda/cublas_lt.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/matmul_tuner.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

class Multiplier {
 public:
  explicit Multiplier(std::unique_ptr<CublasLt> library)
      : library_(std::move(library)) {}

  // Blocks while it tunes for the new shapes among `matrices`; any other shape
  // goes to LaunchGemm. `scratch` must outlive this.
  void Prepare(const Queue& queue, std::span<const Rows> matrices,
               const Workload& workload, Scratch scratch, Failure& failure);

  // `weights` stand for the product's own. A gated product needs
  // `gate_and_up`, with room for both.
  cudaError_t Run(const Queue& queue, const Matrix& weights, Product product,
                  Rows gate_and_up) const;

 private:
  // Outputs, inputs and the output's type.
  using Shape = std::tuple<int32_t, int32_t, DType>;

  cudaError_t RunPlain(const Queue& queue, const Product& product,
                       Rows gate_and_up) const;
  // Null if the shape has not been tuned with that output.
  const Choice* ChoiceFor(const Product& product, DType out_dtype) const;
  cudaError_t RunOwn(const Queue& queue, const Product& product) const;
  // Falls back on RunOwn if the algorithm cannot run the product.
  cudaError_t RunLibrary(const Queue& queue, const Product& ungated) const;
  // False, with nothing queued, if the library is not to run this product.
  bool TryLibrary(const Queue& queue, const Product& plain) const;
  cudaError_t RunBiased(const Queue& queue, const Product& product) const;

  std::unique_ptr<CublasLt> library_;
  std::map<Shape, Choices> choices_;
  Scratch scratch_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_MATMUL_H_
