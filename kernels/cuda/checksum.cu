// Page checksums. Each block sums a slice of one page.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/portable.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kChunksPerThread = 8;
constexpr int kChunksPerBlock = kThreads * kChunksPerThread;

__global__ void ChecksumKernel(const ulonglong2* pool, int64_t page_chunks,
                               unsigned blocks_per_page, const int32_t* pages,
                               unsigned long long* sums) {
  EnterKernel();
  const unsigned entry = blockIdx.x / blocks_per_page;
  const ulonglong2* page = pool + pages[entry] * page_chunks;
  const int64_t first =
      int64_t{blockIdx.x % blocks_per_page} * kChunksPerBlock + threadIdx.x;

  ulonglong2 words[kChunksPerThread];
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    words[i] = page[min(first + i * kThreads, page_chunks - 1)];
  }
  unsigned long long sum = 0;
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    const int64_t chunk = first + i * kThreads;
    const uint64_t terms = ChecksumTerm(words[i].x, 2 * chunk) +
                           ChecksumTerm(words[i].y, 2 * chunk + 1);
    sum += chunk < page_chunks ? terms : 0;
  }
  sum = ReduceBlock(sum, Sum{});
  if (threadIdx.x == 0) atomicAdd(sums + entry, sum);
}

}  // namespace

cudaError_t LaunchChecksum(const Queue& queue, const void* pool,
                           size_t page_bytes, const int32_t* pages,
                           int32_t count, uint64_t* sums) {
  const auto page_chunks = static_cast<int64_t>(page_bytes / kChunkBytes);
  const int64_t blocks_per_page = CeilDiv(page_chunks, kChunksPerBlock);
  return Launch<ChecksumKernel>(queue, {blocks_per_page * count, kThreads},
                                static_cast<const ulonglong2*>(pool),
                                page_chunks,
                                static_cast<unsigned>(blocks_per_page), pages,
                                reinterpret_cast<unsigned long long*>(sums));
}

}  // namespace baton::kernels::cuda
