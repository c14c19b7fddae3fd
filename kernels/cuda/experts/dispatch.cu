// Sorts the (row, expert) pairs by expert, and copies their rows to their
// slots. A block owns a run of pairs. Each counts all the pairs for itself,
// which is quicker than waiting for another kernel to. The order within an
// expert's slots varies from call to call, and changes no result.
#include <algorithm>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized/inputs.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kExpertsPerThread = kMaxExperts / kThreads;
constexpr int kChunksPerLane = 4;

// The sum of `value` over the threads before this one. Also a barrier.
__device__ int SumBefore(int value, int (&of_warp)[kWarps]) {
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kWholeWarp, sum, distance);
    if (lane >= distance) sum += lower;
  }
  if (lane == kWarpSize - 1) of_warp[warp] = sum;
  __syncthreads();
  return sum - value +
         __reduce_add_sync(kWholeWarp, lane < warp ? of_warp[lane] : 0);
}

// Takes each expert's count of pairs before this block's in `next_slot`, and of
// the others in `later`. Leaves the first slot for this block's in `next_slot`.
__device__ void PlanSlots(const ExpertPlan& plan, int* next_slot,
                          const int* later) {
  __shared__ int slots_of_warp[kWarps];
  __shared__ int tiles_of_warp[kWarps];
  const int first_expert = threadIdx.x * kExpertsPerThread;
  int counts[kExpertsPerThread];
  int slots = 0;
  int tiles = 0;
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) {
    counts[i] = next_slot[first_expert + i] + later[first_expert + i];
    slots += RoundUp(counts[i], kSlotAlignment);
    tiles += CeilDiv(counts[i], plan.tile_slots);
  }
  int slot = SumBefore(slots, slots_of_warp);
  int tile = SumBefore(tiles, tiles_of_warp);
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) {
    const ExpertTile entry = {first_expert + i, slot, counts[i], tile};
    next_slot[entry.expert] += slot;
    slot += RoundUp(counts[i], kSlotAlignment);
    tile += CeilDiv(counts[i], plan.tile_slots);
    if (blockIdx.x != 0) continue;
    for (int t = entry.first_tile; t < tile; ++t) plan.tiles[t] = entry;
  }
  if (blockIdx.x == 0 && threadIdx.x == kThreads - 1) *plan.tile_count = tile;
}

// A warp copies kChunksPerLane chunks for each lane, from `first_chunk` on.
__device__ void CopyPiece(const BFloat16* row, int cols, int first_chunk,
                          const PackedSlots& to, int slot) {
  const int lane = threadIdx.x % kWarpSize;
  uint4 bits[kChunksPerLane] = {};
#pragma unroll
  for (int i = 0; i < kChunksPerLane; ++i) {
    const int col = (first_chunk + i * kWarpSize + lane) * kChunk;
    if (col < cols) bits[i] = *reinterpret_cast<const uint4*>(row + col);
  }
#pragma unroll
  for (int i = 0; i < kChunksPerLane; ++i) {
    StoreInSlot(to, slot, cols, first_chunk + i * kWarpSize + lane, bits[i]);
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    DispatchKernel(Rows x, const int32_t* expert_of_pair, int top_k,
                   int first_held, unsigned experts, ExpertPlan plan,
                   PackedSlots inputs) {
  __shared__ int next_slot[kMaxExperts];
  __shared__ int later[kMaxExperts];
  for (int i = threadIdx.x; i < kMaxExperts; i += kThreads) {
    next_slot[i] = later[i] = 0;
  }
  __syncthreads();
  const int pairs = x.rows * top_k;
  const int first = int64_t{pairs} * blockIdx.x / gridDim.x;
  const int end = int64_t{pairs} * (blockIdx.x + 1) / gridDim.x;
  EnterKernel();

#pragma unroll 8
  for (int pair = threadIdx.x; pair < pairs; pair += kThreads) {
    const unsigned expert = expert_of_pair[pair] - first_held;
    if (expert >= experts) continue;
    atomicAdd(pair < first ? &next_slot[expert] : &later[expert], 1);
  }
  __syncthreads();
  PlanSlots(plan, next_slot, later);
  __syncthreads();
  for (int pair = first + threadIdx.x; pair < end; pair += kThreads) {
    const unsigned expert = expert_of_pair[pair] - first_held;
    plan.slot_of_pair[pair] =
        expert < experts ? atomicAdd(&next_slot[expert], 1) : -1;
  }
  __syncthreads();

  constexpr int kPieceChunks = kChunksPerLane * kWarpSize;
  const int pieces = CeilDiv(x.cols, kPieceChunks * kChunk);
  for (int i = threadIdx.x / kWarpSize; i < (end - first) * pieces;
       i += kWarps) {
    const int pair = first + i / pieces;
    const int slot = plan.slot_of_pair[pair];
    if (slot < 0) continue;
    CopyPiece(RowOf(x, pair / top_k), x.cols, i % pieces * kPieceChunks, inputs,
              slot);
  }
}

}  // namespace

cudaError_t LaunchDispatch(const Queue& queue, const ExpertShape& shape, Rows x,
                           const int32_t* expert_of_pair,
                           const ExpertPlan& plan, PackedSlots inputs) {
  const int blocks = std::min(x.rows * shape.top_k, 2 * queue.multiprocessors);
  return Launch<DispatchKernel>(queue, {blocks, kThreads}, x, expert_of_pair,
                                shape.top_k, shape.held.first,
                                static_cast<unsigned>(shape.held_count()), plan,
                                inputs);
}

}  // namespace baton::kernels::cuda
