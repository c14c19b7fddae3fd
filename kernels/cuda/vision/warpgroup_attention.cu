// Attention among an image's patches on sm_90a. A head's keys and values stream
// through shared memory, and three warpgroups, of 64 queries each, take turns
// at the tensor cores: while one multiplies, two take exponentials.
//
// In turn t a group scores tile t of the keys and sums tile t - 1 of the
// values, so those two share a stage. When the first group gets that turn, all
// are done with turn t - 2.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/cuda/vision/running_softmax.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/vision/block_products.cuh"
#endif

namespace baton::kernels::cuda::vision {
namespace {

constexpr int kGroups = 3;
constexpr int kGroupThreads = 128;
constexpr int kThreads = kGroups * kGroupThreads;
constexpr int kQueries = kGroups * 64;
constexpr int kKeys = 128;
constexpr int kStages = 4;

template <int kDim>
struct Shared {
  BFloat16 queries[kQueries * kDim];
  BFloat16 keys[kStages][kKeys * kDim];
  BFloat16 values[kStages][kKeys * kDim];
  uint64_t filled[kStages];  // The first time, stage 0 has the queries too.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// By one thread.
template <int kDim>
__device__ inline void Fetch(const Attention& problem, Shared<kDim>& shared,
                             int head, int first, unsigned turn,
                             unsigned tiles) {
  constexpr uint32_t kBytes = sizeof(shared.keys[0]);
  const int key_head = KeyHeadOf(problem.heads, head);
  const int64_t offset = int64_t{turn} * kKeys * kDim;
  const unsigned stage = turn % kStages;
  const uint32_t filled = SharedAddress(&shared.filled[stage]);
  ArriveExpecting(filled, (turn < tiles ? kBytes : 0) +
                              (turn == 0 ? sizeof(shared.queries) : kBytes));
  if (turn < tiles) {
    CopyBulk(SharedAddress(shared.keys[stage]), problem.Head(key_head) + offset,
             kBytes, filled);
  }
  if (turn == 0) {
    CopyBulk(SharedAddress(shared.queries),
             problem.Head(head) + int64_t{first} * kDim, sizeof(shared.queries),
             filled);
  } else {
    CopyBulk(
        SharedAddress(shared.values[stage]),
        problem.Head(key_head + problem.heads.kv_heads) + offset - kKeys * kDim,
        kBytes, filled);
  }
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    WarpgroupAttentionKernel(const __grid_constant__ Attention problem) {
  extern __shared__ __align__(128) char patch_stages[];
  auto& shared = *reinterpret_cast<Shared<kDim>*>(patch_stages);
  if (threadIdx.x == 0) {
    for (uint64_t& filled : shared.filled)
      InitBarrier(SharedAddress(&filled), 1);
  }
  __syncthreads();
  EnterKernel();
  const int head = blockIdx.x / problem.tiles;
  const int first = blockIdx.x % problem.tiles * kQueries;
  const int tiles = CeilDiv(problem.heads.grid.patches(), kKeys);
  // The shuffle tells the compiler that a warp's lanes agree.
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);
  const auto fetch = [&](int turn) {
    if (threadIdx.x == 0 && turn <= tiles) {
      Fetch(problem, shared, head, first, turn, tiles);
    }
    __syncwarp();
  };

  // From one block to that of the next eight elements, or patches.
  constexpr int kAcross = 128;
  constexpr int kDown = kDim / kChunk * kAcross;
  RunningSoftmax<kKeys, kDim> softmax;
  float scores[kKeys / 2];
  uint32_t weights[kKeys / 4];

  const auto begin = [&](unsigned turn) {
    AwaitPhase(SharedAddress(&shared.filled[turn % kStages]),
               turn / kStages % 2);
    AwaitTurn(group);
    BeginWarpgroupMma();
  };
  const auto score = [&](unsigned turn) {
    const uint64_t a = BlockDescriptor(
        SharedAddress(&shared.queries[group * 64 * kDim]), kAcross, kDown);
    const uint64_t b = BlockDescriptor(
        SharedAddress(shared.keys[turn % kStages]), kAcross, kDown);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int step = 2 * i * kAcross / kChunkBytes;
      MultiplyWide(scores, a + step, b + step, i > 0);
    }
  };
  const auto sum = [&](unsigned turn) {
    const uint64_t b = BlockDescriptor(
        SharedAddress(shared.values[turn % kStages]), kDown, kAcross);
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) {
      AddProduct(softmax.sums, &weights[4 * i],
                 b + 2 * i * kDown / kChunkBytes);
    }
  };
  const auto pass = [&] { GiveTurn(group == kGroups - 1 ? 0 : group + 1); };
  const auto finish = [&] {
    CommitWarpgroupMma();
    AwaitWarpgroupMma();
  };
  const auto weigh = [&](int keys) {
    Pin(scores);
    softmax.Weigh(scores, keys, problem.scale_log2, weights);
    Pin(weights);
    Pin(softmax.sums);
  };

#pragma unroll 1
  for (int turn = 0; turn < kStages; ++turn) fetch(turn);
  if (group == kGroups - 1) pass();
  begin(0);
  score(0);
  pass();
  finish();
  for (int turn = 1; turn < tiles; ++turn) {
    weigh(kKeys);
    begin(turn);
    score(turn);
    pass();  // Early, so that the next products are ready in time.
    sum(turn);
    finish();
    Pin(weights);
    Pin(softmax.sums);
    if (group == 0 && turn >= 2) fetch(turn - 2 + kStages);
  }
  weigh(problem.heads.grid.patches() - (tiles - 1) * kKeys);
  begin(tiles);
  sum(tiles);
  if (group != kGroups - 1) pass();
  finish();
  Pin(weights);
  Pin(softmax.sums);
  softmax.Store(problem, head, first + threadIdx.x / kWarpSize * 16);
}
#else
// Never launched.
template <int kDim>
__global__ void __launch_bounds__(kWarpSize)
    WarpgroupAttentionKernel(const __grid_constant__ Attention) {}
#endif

template <int kDim>
cudaError_t LaunchWith(const Queue& queue, const Attention& problem) {
  static_assert(sizeof(Shared<kDim>) <= 227 << 10);
  return Launch<WarpgroupAttentionKernel<kDim>>(
      queue,
      {int64_t{problem.tiles} * problem.heads.q_heads, kThreads,
       sizeof(Shared<kDim>)},
      problem);
}

}  // namespace

cudaError_t LaunchWarpgroupAttention(const Queue& queue,
                                     const PatchHeads& heads, float scale,
                                     const Clip& clip, Rows out) {
  const Attention problem(heads, scale, clip, out, kQueries);
  return heads.padded_dim() == 64 ? LaunchWith<64>(queue, problem)
                                  : LaunchWith<80>(queue, problem);
}

}  // namespace baton::kernels::cuda::vision
