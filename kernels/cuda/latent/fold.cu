// Folds the top of each split row's tree. A thread takes two outputs.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/latent/plan.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda::latent {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocksPerMultiprocessor = 5;
constexpr unsigned kPairs = kTileHeads * kTunedRank / 2;

struct Node {
  SoftmaxTotals totals;
  float2 values;

  __device__ void FoldIn(const Node& next) {
    const Fold fold(totals, next.totals);
    values = {fold(values.x, next.values.x), fold(values.y, next.values.y)};
  }
};

// Fetches up to kCount slots at once, to overlap their latencies, and returns
// their root.
template <int kCount>
__device__ Node FoldSlots(const Partial* slots, int stride, int count,
                          unsigned pair) {
  Node nodes[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Partial& slot = slots[min(i, count - 1) * stride];
    nodes[i] = {reinterpret_cast<const SoftmaxTotals*>(
                    slot.totals)[pair % (2 * Partial::kThreads)],
                reinterpret_cast<const float2*>(slot.values)[pair]};
  }
#pragma unroll
  for (int step = 1; step < kCount; step *= kTreeWidth) {
#pragma unroll
    for (int i = step; i < kCount; i += step) {
      const int eldest = i - i % (step * kTreeWidth);
      if (i != eldest && i < count) nodes[eldest].FoldIn(nodes[i]);
    }
  }
  return nodes[0];
}

__device__ Node FoldRow(const Partial* slots, int stride, int count,
                        unsigned pair) {
  constexpr int kMany = kMaxSegments / kTreeWidth;
  if (count <= kTreeWidth) {
    return FoldSlots<kTreeWidth>(slots, stride, count, pair);
  }
  Node root;
#pragma unroll 1
  for (int first = 0; first < count; first += kMany) {
    const Node node =
        FoldSlots<kMany>(slots + first * stride, stride, count - first, pair);
    if (first == 0) {
      root = node;
    } else {
      root.FoldIn(node);
    }
  }
  return root;
}

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FoldKernel(const __grid_constant__ Problem problem) {
  EnterKernel();
  const unsigned tiles = problem.head_tiles;
  const unsigned count = problem.counts->split_rows * tiles * kPairs;
  for (unsigned i = GlobalThread(); i < count; i += gridDim.x * kThreads) {
    const SplitRow split = problem.split_rows[i / kPairs / tiles];
    const unsigned tile = i / kPairs % tiles;
    const unsigned pair = i % kPairs;
    const unsigned holder = pair / 2 % Partial::kThreads;
    const int head = tile * kTileHeads + holder % 128 / 32 * 16 +
                     holder % 32 / 4 + pair % 2 * 8;
    if (head >= problem.heads) continue;
    const int col = holder / 128 * (kTunedRank / 2) +
                    pair / 2 / Partial::kThreads * kChunk + holder % 4 * 2;
    const Node root = FoldRow(problem.slots + split.first_slot * tiles + tile,
                              tiles, split.slots, pair);
    *reinterpret_cast<uint32_t*>(RowOf(problem.args.out, split.row) +
                                 head * kTunedRank + col) =
        Normalize(root.values.x, root.values.y, root.totals);
    if (col == 0)
      StoreLogSum(problem.args.log_sums, split.row, head, root.totals);
  }
}

}  // namespace

cudaError_t LaunchFold(const Queue& queue, const Problem& problem) {
  const int64_t blocks = std::min<int64_t>(
      int64_t{problem.batch.num_rows} * problem.head_tiles * kPairs / kThreads,
      kBlocksPerMultiprocessor * queue.multiprocessors);
  return Launch<FoldKernel>(queue, {blocks, kThreads}, problem);
}

}  // namespace baton::kernels::cuda::latent
