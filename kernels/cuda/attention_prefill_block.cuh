// What the warps of a block of prefill attention share.
#ifndef BATON_KERNELS_CUDA_ATTENTION_PREFILL_BLOCK_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_PREFILL_BLOCK_CUH_

#include <cuda.h>

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/kv_cache.h"

namespace baton::kernels::cuda::prefill {

inline constexpr int kGroupThreads = 128;
inline constexpr int kRun = 16;  // Keys that never straddle pages.
inline constexpr int kPanelCols = 64;
inline constexpr int kPanelRowBytes = kPanelCols * sizeof(BFloat16);
inline constexpr int kStages = 5;

// The warpgroups that multiply.
constexpr int GroupsFor(int head_dim) { return head_dim == 64 ? 3 : 2; }

template <int kHeadDim>
struct Shape {
  static constexpr int kDim = kHeadDim;
  static constexpr int kValueDim = kDim;
  static constexpr int kKeys = KeysPerTile(kDim);
  static constexpr int kGroups = GroupsFor(kDim);
  static constexpr int kQueries = kGroups * kItemQueries;
  static constexpr int kThreads = (kGroups + 1) * kGroupThreads;
  static constexpr int kRowBytes = kDim * sizeof(BFloat16);
  static constexpr int kRunBytes = kRun * kRowBytes;

  // One thread's share of each.
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];
  using Values = float[kDim / 2];
};

struct Problem {
  // Of an item's query, which is below 256.
  __device__ int RowOfQuery(int query) const {
    return query * group_reciprocal >> 16;
  }

  CUtensorMap queries;  // A box is one panel of an item's.
  CUtensorMap keys;     // A box is one run, as [8 keys][panel][key % 8].
  CUtensorMap values;   // A box is one run, as [panel][key].
  AttentionArgs args;
  int item_queries;      // At most. Always those of whole rows.
  int group_reciprocal;  // 2^16 / group, rounded up.
};

// Where an item's results go.
struct alignas(16) Target {
  int queries;    // Zero once no work is left.
  int first_row;  // Of the batch, or else the first slot.
  int first_head;
  bool in_slots;
};

template <typename Tile>
struct Work {
  AttentionItem item;
  Target target;
  int kv_head;
  KeyRange seen_by_all;
  KeyRange seen[Tile::kQueries];  // By each of the item's rows.
};

struct Barrier {
  __device__ uint32_t address() const { return SharedAddress(&state); }
  __device__ void Init(int arrivals) { InitBarrier(address(), arrivals); }
  __device__ void Await(unsigned phase) { AwaitPhase(address(), phase % 2); }
  __device__ void ArriveForWarp() {
    if (threadIdx.x % kWarpSize == 0) Arrive(address());
  }

  uint64_t state;
};

template <typename Tile>
struct Shared {
  struct Stage {
    BFloat16 keys[Tile::kKeys * Tile::kDim];
    BFloat16 values[Tile::kKeys * Tile::kDim];
  };

  // A block's nth piece of work. It is written once the groups have taken the
  // queries of n - 2, when they may have yet to store n - 3.
  __device__ Work<Tile>& work(unsigned n) { return works[n % 4]; }

  Stage stages[kStages];
  BFloat16 queries[Tile::kQueries * Tile::kDim];
  BFloat16 results[Tile::kQueries * kPanelCols];  // On their way out.
  Work<Tile> works[4];
  Barrier filled[kStages];
  Barrier emptied[kStages];
  // Phase n of each is about work n.
  Barrier claimed;
  Barrier nearly_loaded;
  Barrier queries_filled;
  Barrier queries_taken;
};

// Where a tile is among the stages.
struct Place {
  __device__ void Advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }

  unsigned stage = 0;
  unsigned phase = 0;
};

// Tells the compiler that a warp's lanes agree.
__device__ inline int Uniform(int value) {
  return __reduce_max_sync(kWholeWarp, value);
}

}  // namespace baton::kernels::cuda::prefill

#endif  // BATON_KERNELS_CUDA_ATTENTION_PREFILL_BLOCK_CUH_
