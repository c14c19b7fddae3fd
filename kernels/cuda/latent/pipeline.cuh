// What the warpgroups of the attention kernel share. A tile of keys passes from
// the loader to the scorer to the two summers, in one of two stages.
#ifndef BATON_KERNELS_CUDA_LATENT_PIPELINE_CUH_
#define BATON_KERNELS_CUDA_LATENT_PIPELINE_CUH_

#include <cstdint>

#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/latent/plan.h"

namespace baton::kernels::cuda::latent {

inline constexpr int kGroupThreads = 128;
inline constexpr int kWidth = kTunedRank + kTunedRopeDim;

// Queries and keys both lie in panels of 64 rows by 64 columns.
inline constexpr int kPanels = kWidth / 64;
inline constexpr int kPanelBytes = 64 * 128;
// Once a tile is scored, its weights take the place of its rotated keys.
inline constexpr int kLastPanel = (kPanels - 1) * kPanelBytes;

// What travels with a tile.
struct alignas(16) Notes {
  // From the loader: a bit for each key that counts and, with an item's last
  // tile, the block's next work.
  uint16_t seen[kTileKeys / 16];
  uint32_t next_work;
  // From the scorer, for each four threads' two heads: the factors for the sums
  // so far and, with a segment's last tile, its SoftmaxTotals.
  float2 rescales[kGroupThreads / 4];
  float4 totals[kGroupThreads / 4];
};

struct Shared {
  char queries[kPanels * kPanelBytes];
  char keys[2][kPanels * kPanelBytes];
  Notes notes[2];
  // For each eight FP8 keys of a tile: their codes have arrived.
  uint64_t copied[kTileKeys / 8];
};

// A hardware barrier among kGroups warpgroups. Those that only arrive go on.
template <int kFirstId, int kGroups>
struct Barrier {
  __device__ static void Arrive(int stage) {
    asm volatile("barrier.arrive %0, %1;" ::"r"(kFirstId + stage),
                 "n"(kGroups * kGroupThreads)
                 : "memory");
  }
  __device__ static void Await(int stage = 0) {
    asm volatile("barrier.sync %0, %1;" ::"r"(kFirstId + stage),
                 "n"(kGroups * kGroupThreads)
                 : "memory");
  }
};

using KeysLoaded = Barrier<1, 2>;
using KeysWeighed = Barrier<3, 3>;
using StageFree = Barrier<5, 3>;
using AmongLoaders = Barrier<7, 1>;
using AmongScorers = Barrier<8, 1>;

// An item for one tile of heads.
struct Work : Item {
  __device__ Work(const Problem& problem, unsigned index)
      : Item(problem.items[index / problem.head_tiles]),
        head_tile(index % problem.head_tiles) {}

  int head_tile;
};

__device__ inline unsigned CountWork(const Problem& problem) {
  return problem.counts->items * problem.head_tiles;
}

}  // namespace baton::kernels::cuda::latent

#endif  // BATON_KERNELS_CUDA_LATENT_PIPELINE_CUH_
