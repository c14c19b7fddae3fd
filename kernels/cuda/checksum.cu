// Page checksums. Each block adds its tile's terms to its page's sum.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/page_slices.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

__global__ void ChecksumKernel(SliceTiles tiles, unsigned long long* sums) {
  EnterKernel();
  ulonglong2 words[SliceTiles::kChunksPerThread];
  tiles.Load(words);
  unsigned long long sum = 0;
#pragma unroll
  for (int i = 0; i < SliceTiles::kChunksPerThread; ++i) {
    const int64_t chunk = tiles.chunk(i);
    const uint64_t terms = ChecksumTerm(words[i].x, 2 * chunk) +
                           ChecksumTerm(words[i].y, 2 * chunk + 1);
    sum += chunk < tiles.chunks ? terms : 0;
  }
  sum = ReduceBlock(sum, Sum{});
  if (threadIdx.x == 0) atomicAdd(sums + tiles.entry(), sum);
}

}  // namespace

cudaError_t LaunchChecksum(const Queue& queue, const PageSlices& slices,
                           uint64_t* sums) {
  const SliceTiles tiles(slices);
  return Launch<ChecksumKernel>(queue, tiles.grid(), tiles,
                                reinterpret_cast<unsigned long long*>(sums));
}

}  // namespace baton::kernels::cuda
