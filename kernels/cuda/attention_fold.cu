// Folds the segments of split rows. A thread takes two outputs.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {
namespace {

// Small blocks spread even one row over many multiprocessors.
constexpr int kThreads = 64;
constexpr int kBlocksPerMultiprocessor = 6;

// Fetches up to kCount segments at once, to overlap their latencies, and folds
// them in. Those past the end count as empty.
template <int kCount>
__device__ void FoldSome(const AttentionArgs& args, const SplitRow& split,
                         int col, int first, SoftmaxTotals& totals,
                         float2& values) {
  const int heads = args.out.cols / args.cache.head_dim;
  const auto* slot_totals =
      reinterpret_cast<const SoftmaxTotals*>(args.slot_totals) +
      col / args.cache.head_dim;
  SoftmaxTotals next_totals[kCount];
  float2 next[kCount] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (first + i >= split.segments) continue;
    const int slot = split.first_slot + (first + i) * split.slot_stride;
    next_totals[i] = slot_totals[slot * heads];
    next[i] = *reinterpret_cast<const float2*>(args.slot_values +
                                               slot * args.out.cols + col);
  }
  __syncwarp();  // Keeps the compiler from delaying the loads.
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Fold fold(totals, next_totals[i]);
    values = {fold(values.x, next[i].x), fold(values.y, next[i].y)};
  }
}

__device__ void FoldPair(const AttentionArgs& args, const SplitRow& split,
                         int col) {
  constexpr int kMany = 24;
  constexpr int kFew = 4;
  SoftmaxTotals totals;
  float2 values = {};
  int first = 0;
  for (; split.segments - first > kFew; first += kMany) {
    FoldSome<kMany>(args, split, col, first, totals, values);
  }
  if (first < split.segments) {
    FoldSome<kFew>(args, split, col, first, totals, values);
  }
  *reinterpret_cast<uint32_t*>(RowOf(args.out, split.row) + col) =
      Normalize(values.x, values.y, totals);
  if (args.log_sums.data != nullptr && col % args.cache.head_dim == 0) {
    StoreLogSum(args.log_sums, split.row, col / args.cache.head_dim, totals);
  }
}

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FoldAttentionKernel(const __grid_constant__ AttentionArgs args, int rows,
                        int segments) {
  EnterKernel();
  const unsigned pairs = args.out.cols / 2;
  const bool planned = args.plan.counts != nullptr;
  const unsigned count =
      (planned ? args.plan.counts->split_rows : rows) * pairs;
  for (unsigned i = GlobalThread(); i < count; i += gridDim.x * blockDim.x) {
    const int row = i / pairs;
    const SplitRow split = planned ? args.plan.split_rows[row]
                                   : SplitRow{row, segments, row * segments, 1};
    FoldPair(args, split, i % pairs * 2);
  }
}

}  // namespace

cudaError_t LaunchFoldAttention(const Queue& queue, const AttentionArgs& args,
                                int32_t rows, int32_t segments) {
  const int64_t blocks =
      std::min<int64_t>(CeilDiv(int64_t{rows} * (args.out.cols / 2), kThreads),
                        kBlocksPerMultiprocessor * queue.multiprocessors);
  return Launch<FoldAttentionKernel>(queue, {blocks, kThreads}, args, rows,
                                     segments);
}

}  // namespace baton::kernels::cuda
