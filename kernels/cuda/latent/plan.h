// How the warpgroup kernel's work is divided, without changing a bit.
//
// A row's keys are cut into at most 64 equal segments, by their count alone.
// Each segment's softmax starts afresh, and results are folded up a fixed tree:
// four neighbours at a time, left to right. So a block may take any node of the
// tree, from one segment to the whole row, and a second kernel folds the rest.
// However long the context, a few results for each block are all that is kept.
#ifndef BATON_KERNELS_CUDA_LATENT_PLAN_H_
#define BATON_KERNELS_CUDA_LATENT_PLAN_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/latent/kernels.h"

namespace baton::kernels::cuda::latent {

inline constexpr int kTileKeys = 64;
inline constexpr int kTileHeads = 64;
inline constexpr int kTreeWidth = 4;
inline constexpr int kTreeDepth = 3;
inline constexpr int kMaxSegments = 64;
// Longer segments cost less folding, and shorter ones spread a lone row wider.
inline constexpr int kMinSegmentKeys = 1024;

constexpr int SegmentKeys(int keys) {
  return std::max(int{kMinSegmentKeys},
                  RoundUp(CeilDiv(keys, kMaxSegments), kTileKeys));
}

// A node of a row's tree: one block's work, repeated for each tile of heads.
struct alignas(16) Item {
  int32_t row;
  int32_t seat;
  int32_t first_key;
  int32_t end_key;
  int32_t segment_keys;
  int32_t slot;  // For its result, or negative if it is the whole row.
};

// A row whose nodes' results lie in consecutive slots.
struct alignas(16) SplitRow {
  int32_t row;
  int32_t first_slot;
  int32_t slots;
};

struct Counts {
  uint32_t items;
  uint32_t split_rows;
  uint32_t claimed;
};

// A result for a tile of heads, as the two warpgroups that sum values hold it.
// Thread t has heads t % 128 / 32 * 16 + t % 32 / 4 and eight more, and of each
// the columns t / 128 * 256 + i * 8 + t % 4 * 2 and the next.
struct alignas(16) Partial {
  static constexpr int kThreads = 256;
  static constexpr int kChunks = kTunedRank / 2 / kChunk;

  float values[kChunks][kThreads][2][2];
  float totals[kThreads][2][2];  // SoftmaxTotals.
};

struct Problem {
  Batch batch;
  LatentAttendArgs args;
  LatentCache cache;
  int32_t heads = 0;
  int32_t head_tiles = 0;
  int32_t blocks = 0;  // That the card holds at once.
  int32_t max_slots = 0;
  float scale_log2 = 0;

  // In the workspace. Lengths live on the device, so a kernel writes the plan.
  Counts* counts = nullptr;
  Item* items = nullptr;  // The longest first.
  SplitRow* split_rows = nullptr;
  Partial* slots = nullptr;   // [slot][head tile]
  Partial* stacks = nullptr;  // [block][level of the tree], unfinished nodes.
};

Problem MakeProblem(const Queue& queue, const Batch& batch,
                    const LatentAttendArgs& args, const LatentCache& cache);
cudaError_t LaunchPlan(const Queue& queue, const Problem& problem);
cudaError_t LaunchFold(const Queue& queue, const Problem& problem);

}  // namespace baton::kernels::cuda::latent

#endif  // BATON_KERNELS_CUDA_LATENT_PLAN_H_
