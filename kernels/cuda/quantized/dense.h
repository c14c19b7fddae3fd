// A dense product with quantised weights.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_DENSE_H_
#define BATON_KERNELS_CUDA_QUANTIZED_DENSE_H_

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/quantized/kernels.h"

namespace baton::kernels::cuda {

// Whether MultiplyQuantized can take `product` gated.
bool GatesAtOnce(const Queue& queue, const QuantizedWeights& weights,
                 const Product& product);

// Queues `product`, with `weights` for its own. Every way gives the same bits.
cudaError_t MultiplyQuantized(const Queue& queue,
                              const QuantizedWeights& weights,
                              const Product& product, Scratch scratch);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_DENSE_H_
