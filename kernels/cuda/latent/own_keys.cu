// Cuts each row's selection down to the keys that this rank holds. A block
// takes a row.
#include "kernels/cuda/indexer/scan.cuh"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 1024;

__global__ void __launch_bounds__(kThreads)
    KeepOwnKeysKernel(DealtSlots dealt, int32_t* selection, int32_t top_k,
                      int32_t* counts) {
  __shared__ int of_warp[kWarpSize];
  EnterKernel();
  int32_t* keys = selection + int64_t{blockIdx.x} * top_k;
  int kept = 0;
  // A key only moves down, and the scan's barrier follows the loads.
  for (int first = 0; first < top_k; first += kThreads) {
    const int key = first + static_cast<int>(threadIdx.x);
    const int position = key < top_k ? keys[key] : -1;
    const bool keeps = position >= 0 && dealt.Owns(position);
    const Scanned<int> place = ScanBlock<int>(keeps, of_warp);
    if (keeps) keys[kept + place.before] = dealt.OwnSlots(position);
    kept += place.total;
    __syncthreads();
  }
  if (threadIdx.x == 0) counts[blockIdx.x] = kept;
}

}  // namespace

cudaError_t LaunchKeepOwnKeys(const Queue& queue, int32_t rows,
                              const DealtSlots& dealt, int32_t* selection,
                              int32_t top_k, int32_t* counts) {
  return Launch<KeepOwnKeysKernel>(queue, {rows, kThreads}, dealt, selection,
                                   top_k, counts);
}

}  // namespace baton::kernels::cuda
