// Turns a batch into attention's work list. One block; a thread for each
// sequence. The list's order varies from run to run, which changes no result.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;

// Splitting writes a result for each row and segment, so it pays only for a
// few rows over many keys.
constexpr int kMaxSplitRowsPerSegment = 8;

struct Sequence {
  AttentionItem whole;  // All its queries and keys.
  int rows;
  int blocks;
  int first_segment;
  int segments;
};

// The keys of the rows from position `first` up to `end`, from the start of a
// tile. If the rank holds none of them it is one that no row sees, since an
// item needs a tile.
__device__ KeyRange TilesOf(const AttentionGeometry& geometry, int first,
                            int end) {
  constexpr int kLargestTile = KeysPerTile(64);
  const int end_key = max(geometry.dealt.OwnSlots(end), 1);
  if (geometry.window == 0) return {0, end_key};
  const int first_key =
      geometry.dealt.OwnSlots(max(first + 1 - geometry.window, 0));
  return {min(first_key, end_key - 1) / kLargestTile * kLargestTile, end_key};
}

__device__ Sequence Describe(const Batch& batch,
                             const AttentionGeometry& geometry, int seq) {
  const int first_row = batch.row_starts[seq];
  const int rows = batch.row_starts[seq + 1] - first_row;
  if (rows == 0) return {};
  const int position = batch.row_positions[first_row];
  const KeyRange keys = TilesOf(geometry, position, position + rows);
  const int first_segment = keys.begin / kSegmentKeys;
  return {.whole = {.seat = batch.seats[seq],
                    .first_row = first_row,
                    .first_position = position,
                    .end_query = rows * geometry.group,
                    .first_key = keys.begin,
                    .end_key = keys.end,
                    .first_slot = -1},
          .rows = rows,
          .blocks = CeilDiv(rows * geometry.group, geometry.item_queries),
          .first_segment = first_segment,
          .segments = CeilDiv(keys.end, kSegmentKeys) - first_segment};
}

// Lists the last queries first: they see the most keys.
__device__ void ListItems(const Batch& batch, const Sequence& sequence,
                          const AttentionGeometry& geometry, int first_slot,
                          AttentionItem* items) {
  const AttentionItem& whole = sequence.whole;
  for (int block = sequence.blocks - 1; block >= 0; --block) {
    AttentionItem item = whole;
    item.first_query = block * geometry.item_queries;
    item.end_query =
        min(item.first_query + geometry.item_queries, whole.end_query);
    if (first_slot < 0) {
      const int last = (item.end_query - 1) / geometry.group;
      const ImageSpan* image = geometry.bidirectional_images
                                   ? ImageOf(batch, item.first_row + last)
                                   : nullptr;
      const KeyRange keys = TilesOf(
          geometry, item.first_position + item.first_query / geometry.group,
          image != nullptr ? image->end : item.first_position + last + 1);
      item.first_key = keys.begin;
      item.end_key = keys.end;
      *items++ = item;
      continue;
    }
    for (int segment = 0; segment < sequence.segments; ++segment) {
      const int start = (sequence.first_segment + segment) * kSegmentKeys;
      item.first_key = max(start, whole.first_key);
      item.end_key = min(start + kSegmentKeys, whole.end_key);
      item.first_slot = first_slot + segment * sequence.rows;
      *items++ = item;
    }
  }
}

// `share` is each worker's part of all the work, in segments. An item that is
// much of that would finish late.
__device__ bool GainsBySplitting(const Sequence& sequence, float share) {
  return sequence.segments > 1 && 2 * sequence.segments > share &&
         sequence.rows <= kMaxSplitRowsPerSegment * sequence.segments;
}

// Storing and folding a segment of this many queries takes about 2.5 times as
// long as attending to it, so the card must have that much time to spare.
__device__ bool IsDearToSplit(const Sequence& sequence) {
  return sequence.whole.end_query >= kItemQueries;
}

// What `share` becomes if every sequence that might gain is split.
__device__ float ShareOnceSplit(const Batch& batch,
                                const AttentionGeometry& geometry,
                                float share) {
  float added = 0;
  for (int seq = threadIdx.x; seq < batch.num_seqs; seq += kThreads) {
    const Sequence sequence = Describe(batch, geometry, seq);
    if (IsDearToSplit(sequence) && GainsBySplitting(sequence, share)) {
      added += 2.5f * sequence.blocks * sequence.segments;
    }
  }
  return share + ReduceBlock(added, Sum{}) * geometry.repeats / geometry.blocks;
}

// With few queries, lone warps get through more keys than whole blocks, but
// each item takes longer. So there must be enough items, and none may be long
// for want of slots.
__device__ bool SuitsWarps(const Batch& batch,
                           const AttentionGeometry& geometry,
                           float block_share) {
  if (!geometry.offers_warps || block_share <= 1) return false;
  float slots = 0;
  for (int seq = threadIdx.x; seq < batch.num_seqs; seq += kThreads) {
    const Sequence sequence = Describe(batch, geometry, seq);
    if (sequence.whole.end_query > kWarpQueries) slots = INFINITY;
    if (GainsBySplitting(sequence, block_share / kItemWarps)) {
      slots += static_cast<float>(sequence.rows) * sequence.segments;
    }
  }
  return ReduceBlock(slots, Sum{}) <= geometry.slots;
}

__global__ void PlanAttentionKernel(Batch batch, AttentionGeometry geometry,
                                    AttentionPlan plan) {
  __shared__ AttentionCounts counts;
  __shared__ unsigned slots;
  EnterKernel();
  if (threadIdx.x == 0) {
    counts = {};
    slots = 0;
  }

  float work = 0;
  for (int seq = threadIdx.x; seq < batch.num_seqs; seq += kThreads) {
    const Sequence sequence = Describe(batch, geometry, seq);
    work += static_cast<float>(sequence.blocks) * sequence.segments;
  }
  float share = ReduceBlock(work, Sum{}) * geometry.repeats / geometry.blocks;
  const bool by_warp = SuitsWarps(batch, geometry, share);
  if (by_warp) share /= kItemWarps;
  const float split_share = ShareOnceSplit(batch, geometry, share);

  for (int seq = threadIdx.x; seq < batch.num_seqs; seq += kThreads) {
    const Sequence sequence = Describe(batch, geometry, seq);
    const int segments = sequence.segments;
    const int64_t wanted = int64_t{sequence.rows} * segments;
    int first_slot = -1;
    if (GainsBySplitting(sequence, share) && wanted <= geometry.slots &&
        (!IsDearToSplit(sequence) || segments > split_share)) {
      const unsigned first = atomicAdd(&slots, static_cast<unsigned>(wanted));
      if (first + wanted <= geometry.slots) first_slot = first;
    }

    const int items = sequence.blocks * (first_slot < 0 ? 1 : segments);
    ListItems(batch, sequence, geometry, first_slot,
              plan.items + atomicAdd(&counts.items, items));
    if (first_slot < 0) continue;
    SplitRow* split =
        plan.split_rows + atomicAdd(&counts.split_rows, sequence.rows);
    for (int row = 0; row < sequence.rows; ++row) {
      split[row] = {sequence.whole.first_row + row, segments, first_slot + row,
                    sequence.rows};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    counts.by_warp = by_warp;
    *plan.counts = counts;
  }
}

}  // namespace

cudaError_t LaunchPlanAttention(const Queue& queue, const Batch& batch,
                                const AttentionGeometry& geometry,
                                const AttentionPlan& plan) {
  return Launch<PlanAttentionKernel>(queue, {1, kThreads}, batch, geometry,
                                     plan);
}

}  // namespace baton::kernels::cuda
