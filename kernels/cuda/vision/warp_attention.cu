// Attention among an image's patches with the products that every card has. A
// block takes 128 queries of one head, and fetches the next 64 keys and values
// while it works on the last.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/cuda/vision/running_softmax.cuh"

namespace baton::kernels::cuda::vision {
namespace {

constexpr int kThreads = 256;
constexpr int kQueries = kThreads / kWarpSize * 16;
constexpr int kKeys = 64;
constexpr int kBlockBytes = 128;  // Of 8x8 elements.

template <int kDim>
constexpr int kTileBytes = kKeys * kDim * sizeof(BFloat16);

template <int kDim>
__global__ void __launch_bounds__(kThreads)
    WarpAttentionKernel(Attention problem) {
  constexpr int kChunks = kDim / kChunk;
  extern __shared__ __align__(128) char patch_tiles[];
  EnterKernel();
  const int lane = threadIdx.x % kWarpSize;
  const int head = blockIdx.x / problem.tiles;
  const int first =
      blockIdx.x % problem.tiles * kQueries + threadIdx.x / kWarpSize * 16;
  const int patches = problem.heads.grid.patches();
  const int key_head = KeyHeadOf(problem.heads, head);

  const auto stage_of = [&](int key) {
    return SharedAddress(patch_tiles) + key / kKeys % 2 * 2 * kTileBytes<kDim>;
  };
  const auto fetch = [&](int key) {
    const BFloat16* keys = problem.Head(key_head) + int64_t{key} * kDim;
    const BFloat16* values =
        problem.Head(key_head + problem.heads.kv_heads) + int64_t{key} * kDim;
    for (int i = threadIdx.x; i < kKeys * kChunks; i += kThreads) {
      const uint32_t to = stage_of(key) + i * kChunkBytes;
      CopyAsync(to, keys + i * kChunk, true);
      CopyAsync(to + kTileBytes<kDim>, values + i * kChunk, true);
    }
    CommitCopies();
  };
  fetch(0);

  uint32_t queries[kChunks / 2][4];
  const auto* blocks = reinterpret_cast<const uint32_t*>(problem.Head(head) +
                                                         int64_t{first} * kDim);
#pragma unroll
  for (int i = 0; i < 2 * kChunks; ++i) {
    queries[i / 4][i % 4] =
        blocks[(i % 2 * kChunks + i / 2) * kWarpSize + lane];
  }

  RunningSoftmax<kKeys, kDim> softmax;
  for (int key = 0; key < patches; key += kKeys) {
    AwaitCopies<0>();
    __syncthreads();
    if (key + kKeys < patches) fetch(key + kKeys);

    // Lanes name the rows of four blocks: two of keys by two of elements.
    const uint32_t tile = stage_of(key) + lane % 8 * kChunkBytes;
    const int minor = lane / 8 % 2;
    const int major = lane / 16;
    float scores[kKeys / 2] = {};
#pragma unroll
    for (int k = 0; k < kKeys / 8; k += 2) {
#pragma unroll
      for (int c = 0; c < kChunks; c += 2) {
        uint32_t b[4];
        LoadMatrices(b,
                     tile + ((k + major) * kChunks + c + minor) * kBlockBytes);
        WarpMma(&scores[4 * k], queries[c / 2], &b[0]);
        WarpMma(&scores[4 * k + 4], queries[c / 2], &b[2]);
      }
    }
    uint32_t weights[kKeys / 4];
    softmax.Weigh(scores, patches - key, problem.scale_log2, weights);
#pragma unroll
    for (int k = 0; k < kKeys / 8; k += 2) {
      const uint32_t* w = &weights[2 * k];
      const uint32_t a[4] = {w[0], w[1], w[2], w[3]};
#pragma unroll
      for (int c = 0; c < kChunks; c += 2) {
        uint32_t b[4];
        LoadMatricesTransposed(
            b, tile + kTileBytes<kDim> +
                   ((k + minor) * kChunks + c + major) * kBlockBytes);
        WarpMma(&softmax.sums[4 * c], a, &b[0]);
        WarpMma(&softmax.sums[4 * c + 4], a, &b[2]);
      }
    }
  }
  softmax.Store(problem, head, first);
}

template <int kDim>
cudaError_t LaunchWith(const Queue& queue, const Attention& problem) {
  return Launch<WarpAttentionKernel<kDim>>(
      queue,
      {int64_t{problem.tiles} * problem.heads.q_heads, kThreads,
       4 * kTileBytes<kDim>},
      problem);
}

}  // namespace

cudaError_t LaunchWarpAttention(const Queue& queue, const PatchHeads& heads,
                                float scale, const Clip& clip, Rows out) {
  const Attention problem(heads, scale, clip, out, kQueries);
  switch (heads.padded_dim()) {
    case 64:
      return LaunchWith<64>(queue, problem);
    case 80:
      return LaunchWith<80>(queue, problem);
    default:
      return LaunchWith<128>(queue, problem);
  }
}

}  // namespace baton::kernels::cuda::vision
