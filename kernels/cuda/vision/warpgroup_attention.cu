// Attention among an image's patches on sm_90a. One thread streams a head's
// keys and values through shared memory, and three warpgroups, of 64 queries
// each, take turns at the tensor cores: while one multiplies, two take
// exponentials.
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
constexpr int kThreads = (kGroups + 1) * kGroupThreads;
constexpr int kQueries = kGroups * 64;
constexpr int kKeys = 128;
constexpr int kStages = 4;

template <int kDim>
struct Shared {
  BFloat16 queries[kQueries * kDim];
  BFloat16 keys[kStages][kKeys * kDim];
  BFloat16 values[kStages][kKeys * kDim];
  uint64_t filled[kStages];  // The first time, stage 0 has the queries too.
  uint64_t freed[kStages];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int kDim>
__device__ inline void Load(const Attention& problem, Shared<kDim>& shared,
                            int head, int first, int tiles) {
  constexpr uint32_t kBytes = sizeof(shared.keys[0]);
  const int key_head = KeyHeadOf(problem.heads, head);
  const BFloat16* keys = problem.Head(key_head);
  const BFloat16* values = problem.Head(key_head + problem.heads.kv_heads);
  for (int tile = 0; tile < tiles; ++tile) {
    const int stage = tile % kStages;
    const uint32_t filled = SharedAddress(&shared.filled[stage]);
    AwaitPhase(SharedAddress(&shared.freed[stage]), tile / kStages % 2 ^ 1);
    ArriveExpecting(filled,
                    2 * kBytes + (tile == 0 ? sizeof(shared.queries) : 0));
    if (tile == 0) {
      CopyBulk(SharedAddress(shared.queries),
               problem.Head(head) + int64_t{first} * kDim,
               sizeof(shared.queries), filled);
    }
    CopyBulk(SharedAddress(shared.keys[stage]), keys, kBytes, filled);
    CopyBulk(SharedAddress(shared.values[stage]), values, kBytes, filled);
    keys += kKeys * kDim;
    values += kKeys * kDim;
  }
}

template <int kDim>
__device__ inline void Attend(const Attention& problem, Shared<kDim>& shared,
                              int head, int first, int tiles, int group) {
  // From one block to that of the next eight elements, or patches.
  constexpr int kAcross = 128;
  constexpr int kDown = kDim / kChunk * kAcross;
  RunningSoftmax<kKeys, kDim> softmax;
  float scores[kKeys / 2];
  uint32_t weights[kKeys / 4];

  const auto await_tile = [&](unsigned tile) {
    AwaitPhase(SharedAddress(&shared.filled[tile % kStages]),
               tile / kStages % 2);
  };
  const auto score = [&](unsigned tile) {
    const uint64_t a = BlockDescriptor(
        SharedAddress(&shared.queries[group * 64 * kDim]), kAcross, kDown);
    const uint64_t b = BlockDescriptor(
        SharedAddress(shared.keys[tile % kStages]), kAcross, kDown);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int step = 2 * i * kAcross / kChunkBytes;
      MultiplyWide(scores, a + step, b + step, i > 0);
    }
  };
  const auto weigh = [&](int tile) {
    Pin(scores);
    softmax.Weigh(scores, problem.heads.grid.patches() - tile * kKeys,
                  problem.scale_log2, weights);
    Pin(weights);
    Pin(softmax.sums);
  };
  const auto sum = [&](unsigned tile) {
    const uint64_t b = BlockDescriptor(
        SharedAddress(shared.values[tile % kStages]), kDown, kAcross);
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) {
      AddProduct(softmax.sums, &weights[4 * i],
                 b + 2 * i * kDown / kChunkBytes);
    }
  };
  const auto in_turn = [&](const auto& products) {
    AwaitTurn(group);
    BeginWarpgroupMma();
    products();
    CommitWarpgroupMma();
    GiveTurn(group == kGroups - 1 ? 0 : group + 1);
    AwaitWarpgroupMma();
  };

  if (group == kGroups - 1) GiveTurn(0);
  await_tile(0);
  in_turn([&] { score(0); });
  for (int tile = 0; tile + 1 < tiles; ++tile) {
    weigh(tile);
    await_tile(tile + 1);
    in_turn([&] {
      score(tile + 1);
      sum(tile);
    });
    Pin(weights);
    Pin(softmax.sums);
    if (threadIdx.x % kWarpSize == 0) {
      Arrive(SharedAddress(&shared.freed[tile % kStages]));
    }
  }
  weigh(tiles - 1);
  in_turn([&] { sum(tiles - 1); });
  Pin(weights);
  Pin(softmax.sums);
  softmax.Store(problem, head, first + threadIdx.x / kWarpSize * 16);
  if (group == 0) AwaitTurn(0);  // Leaves every barrier empty.
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    WarpgroupAttentionKernel(const __grid_constant__ Attention problem) {
  extern __shared__ __align__(128) char patch_stages[];
  auto& shared = *reinterpret_cast<Shared<kDim>*>(patch_stages);
  if (threadIdx.x < kStages) {
    InitBarrier(SharedAddress(&shared.filled[threadIdx.x]), 1);
    InitBarrier(SharedAddress(&shared.freed[threadIdx.x]),
                kGroups * kGroupThreads / kWarpSize);
  }
  __syncthreads();
  EnterKernel();
  const int head = blockIdx.x / problem.tiles;
  const int first = blockIdx.x % problem.tiles * kQueries;
  const int tiles = CeilDiv(problem.heads.grid.patches(), kKeys);
  // The shuffle tells the compiler that a warp's lanes agree.
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);
  if (group == kGroups) {
    ShrinkRegisters<32>();
    if (threadIdx.x % kGroupThreads == 0) {
      Load(problem, shared, head, first, tiles);
    }
  } else {
    GrowRegisters<160>();
    Attend(problem, shared, head, first, tiles, group);
  }
}
#else
// Never launched: its bound tells the host that the real one is missing.
template <int kDim>
__global__ void __launch_bounds__(kWarpSize)
    WarpgroupAttentionKernel(const __grid_constant__ Attention) {}
#endif

template <int kDim>
cudaError_t LaunchWith(const Queue& queue, const Attention& problem) {
  return Launch<WarpgroupAttentionKernel<kDim>>(
      queue,
      {int64_t{problem.tiles} * problem.heads.q_heads, kThreads,
       sizeof(Shared<kDim>)},
      problem);
}

}  // namespace

bool HasWarpgroupAttention() {
  cudaFuncAttributes attributes = {};
  return cudaFuncGetAttributes(&attributes, WarpgroupAttentionKernel<64>) ==
             cudaSuccess &&
         attributes.maxThreadsPerBlock >= kThreads;
}

cudaError_t LaunchWarpgroupAttention(const Queue& queue,
                                     const PatchHeads& heads, float scale,
                                     const Clip& clip, Rows out) {
  const Attention problem(heads, scale, clip, out, kQueries);
  return heads.padded_dim() == 64 ? LaunchWith<64>(queue, problem)
                                  : LaunchWith<80>(queue, problem);
}

}  // namespace baton::kernels::cuda::vision
