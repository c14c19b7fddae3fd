// Products of many rows on sm_90a, with LaunchGemm's bits.
#ifndef BATON_KERNELS_CUDA_GEMM_WARPGROUP_H_
#define BATON_KERNELS_CUDA_GEMM_WARPGROUP_H_

#include <vector>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/runtime.h"

namespace baton::kernels::cuda {

// How a product is divided. Any tiling can run any product.
struct Tiling {
  // A block's tile.
  int weight_rows = 0;
  int input_rows = 0;
  // A cluster's tiles along each, which share what they fetch.
  int weight_blocks = 1;
  int input_blocks = 1;
};

// Whether the card and the product's output allow LaunchWarpgroupGemm.
inline bool SuitsWarpgroups(const Queue& queue, const Product& product) {
  return queue.warpgroups &&
         (product.out.dtype == DType::kFloat32 ? !product.gated
                                               : IsChunked(product.out));
}

std::vector<Tiling> AllTilings();

// The few that may be the fastest, by a rough estimate. The likeliest is first.
std::vector<Tiling> LikelyTilings(const Queue& queue, const Product& product);

// Queues one kernel. `tiling` is one of AllTilings.
cudaError_t LaunchWarpgroupGemm(const Queue& queue, const Product& product,
                                const Tiling& tiling);

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_GEMM_WARPGROUP_H_
