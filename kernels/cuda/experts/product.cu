// The grouped product. One block stays on each multiprocessor and takes its
// share of the items, each a panel of one expert's weights by a tile of its
// slots. One warp copies, and never pauses between items; eight multiply.
//
// Weights take the tensor cores' fixed side, and slots the side whose width can
// vary, so an expert with few rows wastes little. No sum is ever divided, so
// neither the tile's width nor a slot's place in it changes a bit.
#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/experts/multiply_step.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kMultiplierWarps = kPanelLines / 16;
constexpr int kMultipliers = kMultiplierWarps * kWarpSize;
constexpr int kThreads = kMultipliers + kWarpSize;
#if __CUDA_ARCH__ >= 900
constexpr int kCopiers = 1;
#else
constexpr int kCopiers = kWarpSize;
#endif

// Four of the widest stages, with room left for the kernels before and after.
constexpr int kMaxSharedBytes = 196 * 1024;
constexpr int kMaxStages = 8;
constexpr int kStageAlignment = 1024;

// The ring of stages, and one role's place in it. A stage is a panel's lines
// and then a tile's, with one barrier for when it is full and one for when it
// is free.
struct Ring {
  __device__ uint32_t weights() const { return first + stage * stage_bytes; }
  __device__ uint32_t inputs() const { return weights() + kPanelStepBytes; }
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
__device__ Item ItemAt(const ExpertProduct& product, const ExpertTile& entry,
                       int index) {
  const int tiles = CeilDiv(entry.slots, product.plan.tile_slots);
  const int size = RoundUp(CeilDiv(entry.slots, tiles), kSlotAlignment);
  const int own = index - entry.first_tile * product.weights.panels;
  const int skipped = own % tiles * size;
  return {entry.expert, own / tiles, entry.first_slot + skipped,
          min(size, entry.slots - skipped)};
}

// Fetches each item's entry during the item before.
template <typename Body>
__device__ void ForEachItem(const ExpertProduct& product, const Body& body) {
  const int panels = product.weights.panels;
  const int items = *product.plan.tile_count * panels;
  int index = blockIdx.x;
  if (index >= items) return;
  ExpertTile entry = product.plan.tiles[index / panels];
  while (index < items) {
    const Item item = ItemAt(product, entry, index);
    index += gridDim.x;
    if (index < items) entry = product.plan.tiles[index / panels];
    body(item);
  }
}

__device__ void FillStage(const Ring& ring, const std::byte* weights,
                          const std::byte* inputs, int input_bytes) {
#if __CUDA_ARCH__ >= 900
  ArriveExpecting(ring.full(), kPanelStepBytes + input_bytes);
  CopyBulk(ring.weights(), weights, kPanelStepBytes, ring.full());
  CopyBulk(ring.inputs(), inputs, input_bytes, ring.full());
#else
  const auto copy = [](uint32_t to, const std::byte* from, int bytes) {
#pragma unroll 8
    for (int i = threadIdx.x % kWarpSize * kChunkBytes; i < bytes;
         i += kWarpSize * kChunkBytes) {
      CopyAsync(to + i, from + i, true);
    }
  };
  copy(ring.weights(), weights, kPanelStepBytes);
  copy(ring.inputs(), inputs, input_bytes);
  ArriveAfterCopies(ring.full());
#endif
}

// The rest of a stage keeps old values, which reach no stored output.
__device__ void CopyItem(const ExpertProduct& product, const Item& item,
                         Ring& ring) {
  const PackedWeights& weights = product.weights;
  const std::byte* panel =
      weights.data + item.expert * weights.expert_bytes() +
      int64_t{item.panel} * weights.steps * kPanelStepBytes;
  for (int step = 0; step < weights.steps; ++step, ring.Advance()) {
    AwaitPhase(ring.free(), ring.parity ^ 1);
    FillStage(ring, panel + step * kPanelStepBytes,
              product.inputs.Step(step) + item.first_slot * kLineBytes,
              item.slots * kLineBytes);
  }
}

// Takes an 8x8 matrix, two columns to a lane as in WarpMma's results.
__device__ uint32_t Transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <int kSlots>
__device__ void StoreGated(const ExpertProduct& product, const Item& item,
                           const TileSums& sums) {
  const int lane = threadIdx.x % kWarpSize;
  std::byte* to =
      product.gated.Step(item.panel) + lane % 4 * sizeof(uint32_t) +
      OffsetInLines(item.first_slot + lane / 4, threadIdx.x / kWarpSize);
#pragma unroll
  for (int slot = 0; slot < kSlots; slot += 8) {
    const float* four = &sums[slot / 2];
    const uint32_t pair = Transposed(
        PackPair(Gate(product.gating, Rounded(four[0]), Rounded(four[2])),
                 Gate(product.gating, Rounded(four[1]), Rounded(four[3]))));
    if (slot + lane / 4 < item.slots) {
      *reinterpret_cast<uint32_t*>(to + slot * kLineBytes) = pair;
    }
  }
}

template <int kSlots>
__device__ void StoreResults(const ExpertProduct& product, const Item& item,
                             const TileSums& sums) {
  const int lane = threadIdx.x % kWarpSize;
  const int col =
      item.panel * kPanelLines + threadIdx.x / kWarpSize * 16 + lane % 4 * 4;
  const int slots = col < product.results.cols ? item.slots : 0;
  BFloat16* to = RowOf(product.results, item.first_slot + lane / 4) + col;
#pragma unroll
  for (int slot = 0; slot < kSlots; slot += 8) {
    const float* four = &sums[slot / 2];
    const uint2 bits = {Transposed(PackPair(four[0], four[1])),
                        Transposed(PackPair(four[2], four[3]))};
    if (slot + lane / 4 < slots) *reinterpret_cast<uint2*>(to) = bits;
    to += 8 * product.results.stride;
  }
}

// Uses the narrowest tile that holds the item's slots.
template <bool kGated, int kSlots = kSlotGranule>
__device__ __forceinline__ void MultiplyItem(const ExpertProduct& product,
                                             const Item& item, Ring& ring) {
  if constexpr (kSlots < kMaxTileSlots) {
    if (item.slots > kSlots) {
      return MultiplyItem<kGated, kSlots + kSlotGranule>(product, item, ring);
    }
  }
  TileSums sums = {};
#pragma unroll 1
  for (int step = 0; step < product.weights.steps; ++step, ring.Advance()) {
    AwaitPhase(ring.full(), ring.parity);
    __syncwarp();
    MultiplyStep<kSlots>(sums, ring.weights(), ring.inputs());
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) Arrive(ring.free());
  }
  if constexpr (kGated) {
    StoreGated<kSlots>(product, item, sums);
  } else {
    StoreResults<kSlots>(product, item, sums);
  }
}

template <bool kGated>
__global__ void __launch_bounds__(kThreads, 1)
    ExpertProductKernel(const __grid_constant__ ExpertProduct product,
                        int stage_bytes, int stages) {
  extern __shared__ char expert_stages[];
  ReleaseNextKernel();
  Ring ring = {RoundUp(SharedAddress(expert_stages), kStageAlignment),
               stage_bytes, stages};
  if (threadIdx.x < stages) {
    Ring own = ring;
    own.stage = threadIdx.x;
    InitBarrier(own.full(), kCopiers);
    InitBarrier(own.free(), kMultiplierWarps);
  }
  __syncthreads();
  AwaitEarlierKernels();

  if (threadIdx.x < kMultipliers) {
    ForEachItem(product, [&](const Item& item) {
      MultiplyItem<kGated>(product, item, ring);
    });
  } else if (threadIdx.x < kMultipliers + kCopiers) {
    ForEachItem(product,
                [&](const Item& item) { CopyItem(product, item, ring); });
#if __CUDA_ARCH__ < 900
    CommitCopies();
    AwaitCopies<0>();
#endif
  }
}

}  // namespace

int32_t TileSlotsFor(int32_t rows) {
  return std::min(RoundUp(rows, kSlotGranule), kMaxTileSlots);
}

cudaError_t LaunchExpertProduct(const Queue& queue,
                                const ExpertProduct& product) {
  const Grid grid = {queue.multiprocessors, kThreads,
                     std::min(queue.max_shared_bytes, kMaxSharedBytes)};
  const int stage_bytes =
      kPanelStepBytes + product.plan.tile_slots * kLineBytes;
  const int stages =
      std::min(kMaxStages, (grid.shared_bytes - kStageAlignment) /
                               (stage_bytes + 2 * kBarrierBytes));
  return product.weights.gated ? Launch<ExpertProductKernel<true>>(
                                     queue, grid, product, stage_bytes, stages)
                               : Launch<ExpertProductKernel<false>>(
                                     queue, grid, product, stage_bytes, stages);
}

}  // namespace baton::kernels::cuda
