// The frame of a grouped product. Blocks stay on their multiprocessors and take
// their shares of the items, each a panel of one expert's weights by a tile of
// its slots. One warp copies, and never pauses between items; eight multiply.
#ifndef BATON_KERNELS_CUDA_EXPERTS_PIPELINE_CUH_
#define BATON_KERNELS_CUDA_EXPERTS_PIPELINE_CUH_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/ptx.cuh"

namespace baton::kernels::cuda {

inline constexpr int kMultiplierWarps = kPanelLines / 16;
inline constexpr int kMultipliers = kMultiplierWarps * kWarpSize;
inline constexpr int kPipelineThreads = kMultipliers + kWarpSize;
inline constexpr int kStageAlignment = 1024;

inline Grid PipelineGrid(const Queue& queue, int blocks_per_multiprocessor) {
  // Four of the widest stages, with room left for the kernels before and after.
  constexpr int kMaxSharedBytes = 196 * 1024;
  return {int64_t{queue.multiprocessors} * blocks_per_multiprocessor,
          kPipelineThreads,
          std::min(queue.max_shared_bytes, kMaxSharedBytes) /
              blocks_per_multiprocessor};
}

inline int StagesIn(const Grid& grid, int stage_bytes) {
  constexpr int kMaxStages = 8;
  return std::min(kMaxStages, (grid.shared_bytes - kStageAlignment) /
                                  (stage_bytes + 2 * kBarrierBytes));
}

// The ring of stages, and one role's place in it. A stage has one barrier for
// when it is full and one for when it is free.
struct Ring {
  __device__ uint32_t current() const { return first + stage * stage_bytes; }
  __device__ uint32_t full() const {
    return first + stages * stage_bytes + stage * 2 * kBarrierBytes;
  }
  __device__ uint32_t free() const { return full() + kBarrierBytes; }

  __device__ void Advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }

  uint32_t first;
  int stage_bytes;
  int stages;
  int stage = 0;
  uint32_t parity = 0;
};

struct Item {
  int expert;
  int panel;
  int first_slot;
  int slots;
};

// An expert's tiles of one panel are neighbours, and so find it in L2.
__device__ inline Item ItemAt(const ExpertPlan& plan, int panels,
                              const ExpertTile& entry, int index) {
  const int own = index - entry.first_tile * panels;
  // The divisions would cost a short item as much as one of its steps.
  if (entry.slots <= plan.tile_slots) {
    return {entry.expert, own, entry.first_slot, entry.slots};
  }
  const int tiles = CeilDiv(entry.slots, plan.tile_slots);
  const int size = RoundUp(CeilDiv(entry.slots, tiles), kSlotAlignment);
  const int skipped = own % tiles * size;
  return {entry.expert, own / tiles, entry.first_slot + skipped,
          min(size, entry.slots - skipped)};
}

// Fetches each item's entry during the item before.
template <typename Body>
__device__ void ForEachItem(const ExpertPlan& plan, int panels, Ring& ring,
                            const Body& body) {
  const int items = *plan.tile_count * panels;
  int index = blockIdx.x;
  if (index >= items) return;
  ExpertTile entry = plan.tiles[index / panels];
  while (index < items) {
    const Item item = ItemAt(plan, panels, entry, index);
    index += gridDim.x;
    if (index < items) entry = plan.tiles[index / panels];
    body(item, ring);
  }
}

// A contiguous copy, in whole chunks.
struct Piece {
  uint32_t to;
  const void* from;
  int bytes;
};

// Waits until the current stage is free, and starts to fill it.
template <int kCount>
__device__ void FillStage(const Ring& ring, const Piece (&pieces)[kCount]) {
  AwaitPhase(ring.free(), ring.parity ^ 1);
#if __CUDA_ARCH__ >= 900
  int total = 0;
#pragma unroll
  for (const Piece& piece : pieces) total += piece.bytes;
  ArriveExpecting(ring.full(), total);
#pragma unroll
  for (const auto& [to, from, bytes] : pieces) {
    CopyBulk(to, from, bytes, ring.full());
  }
#else
#pragma unroll
  for (const auto& [to, from, bytes] : pieces) {
#pragma unroll 8
    for (int i = threadIdx.x % kWarpSize * kChunkBytes; i < bytes;
         i += kWarpSize * kChunkBytes) {
      CopyAsync(to + i, static_cast<const std::byte*>(from) + i, true);
    }
  }
  ArriveAfterCopies(ring.full());
#endif
}

#if __CUDA_ARCH__ >= 900
inline constexpr int kCopiers = 1;
#else
inline constexpr int kCopiers = kWarpSize;
#endif

// A kernel's opening, by the whole block. Also a barrier.
__device__ inline Ring OpenPipeline(int stage_bytes, int stages) {
  extern __shared__ char pipeline_stages[];
  ReleaseNextKernel();
  const Ring ring = {RoundUp(SharedAddress(pipeline_stages), kStageAlignment),
                     stage_bytes, stages};
  if (threadIdx.x < stages) {
    Ring own = ring;
    own.stage = threadIdx.x;
    InitBarrier(own.full(), kCopiers);
    InitBarrier(own.free(), kMultiplierWarps);
  }
  __syncthreads();
  AwaitEarlierKernels();
  return ring;
}

// A kernel's whole body. Each role is called with (item, ring).
template <typename Multiply, typename Copy>
__device__ void RunPipeline(const ExpertPlan& plan, int panels, int stage_bytes,
                            int stages, const Multiply& multiply,
                            const Copy& copy) {
  Ring ring = OpenPipeline(stage_bytes, stages);
  if (threadIdx.x < kMultipliers) {
    ForEachItem(plan, panels, ring, multiply);
  } else if (threadIdx.x < kMultipliers + kCopiers) {
    ForEachItem(plan, panels, ring, copy);
#if __CUDA_ARCH__ < 900
    CommitCopies();
    AwaitCopies<0>();
#endif
  }
}

// Takes an 8x8 matrix, two columns to a lane as in WarpMma's results.
__device__ inline uint32_t Transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_PIPELINE_CUH_
