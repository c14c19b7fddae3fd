// What attention's kernels share: the softmax, and storing its result.
//
// A thread holds parts of two queries, eight apart. In its Scores and Values,
// element i belongs to query i / 2 % 2 and to column
// i / 4 * 8 + lane % 4 * 2 + i % 2. Each Tile::kInterleave runs of eight
// columns of Values take turns in the head.
#ifndef BATON_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {

// The weights of two unscaled scores, which are added to the sum.
__device__ inline uint32_t WeighPair(const float* scores, float scale_log2,
                                     SoftmaxTotals& totals) {
  const float low = Exp2(__fmaf_rn(scores[0], scale_log2, -totals.largest));
  const float high = Exp2(__fmaf_rn(scores[1], scale_log2, -totals.largest));
  totals.sum = __fadd_rn(totals.sum, __fadd_rn(low, high));
  return PackPair(low, high);
}

// A thread's part of the result over some keys.
template <typename Tile>
struct PartialAttention {
  SoftmaxTotals totals[2];
  typename Tile::Values values = {};

  // Turns a tile's scores into weights, and rescales the values to match.
  // Masked keys change nothing, so a query is not affected by the tiles that
  // only its neighbours need. The sums stay spread over each four lanes.
  __device__ void Weigh(typename Tile::Scores& scores, float scale_log2,
                        typename Tile::Weights& weights) {
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      float largest = -INFINITY;
#pragma unroll
      for (int i = 2 * query; i < Tile::kKeys / 2; i += 4) {
        largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      }
      largest = NextLargest(totals[query].largest,
                            ReduceLanes(largest, Max{}, 4), scale_log2);
      const float rescale = Exp2(__fsub_rn(totals[query].largest, largest));
      totals[query] = {largest, __fmul_rn(totals[query].sum, rescale)};
#pragma unroll
      for (int i = 2 * query; i < Tile::kKeys / 2; i += 4) {
        weights[i / 2] = WeighPair(&scores[i], scale_log2, totals[query]);
      }
#pragma unroll
      for (int i = 2 * query; i < Tile::kValueDim / 2; i += 4) {
        values[i] = __fmul_rn(values[i], rescale);
        values[i + 1] = __fmul_rn(values[i + 1], rescale);
      }
    }
  }

  // Folds in a query's totals, and returns how to fold its values.
  __device__ Fold FoldTotals(const PartialAttention& segment, int query) {
    SoftmaxTotals next = segment.totals[query];
    next.sum = ReduceLanes(next.sum, Sum{}, 4);
    return {totals[query], next};
  }

  __device__ void FoldIn(const PartialAttention& segment) {
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      const Fold fold = FoldTotals(segment, query);
#pragma unroll
      for (int i = 2 * query; i < Tile::kValueDim / 2; i += 4) {
        values[i] = fold(values[i], segment.values[i]);
        values[i + 1] = fold(values[i + 1], segment.values[i + 1]);
      }
    }
  }
};

// The last key at or before `position`, or -1.
__device__ inline int LastKeyUpTo(const AttentionArgs& args, int position) {
  return args.cache.dealt.OwnSlots(position + 1) - 1;
}

// The sequence's number for this thread's first (0) or second (1) query.
template <typename Tile>
__device__ int QueryOfThread(const AttentionItem& item, int which) {
  return item.first_query +
         threadIdx.x % Tile::kThreads / kWarpSize * kWarpQueries +
         threadIdx.x % kWarpSize / 4 + which * 8;
}

template <typename Tile>
__device__ void StoreAttention(const AttentionArgs& args,
                               const AttentionItem& item, int kv_head,
                               const PartialAttention<Tile>& result,
                               int part = 0) {
  constexpr int kWays = Tile::kInterleave;
  // Element i of those that a thread has for one query, in the order of their
  // columns: where it is in Values, and how far from the first in the row.
  const auto source = [](int i) {
    return (i / (2 * kWays) * kWays + i % kWays) * 4 + i / kWays % 2;
  };
  const auto target = [](int i) {
    return i / (2 * kWays) * 8 * kWays + i % (2 * kWays);
  };
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int query = QueryOfThread<Tile>(item, which);
    if (query >= item.end_query) continue;
    const int row = query / args.group;
    const int head = kv_head * args.group + query % args.group;
    const int col = head * Tile::kDim + part * Tile::kValueDim +
                    threadIdx.x % 4 * 2 * kWays;
    const float* values = &result.values[2 * which];
    if (item.first_slot < 0) {
      BFloat16* out = RowOf(args.out, item.first_row + row) + col;
#pragma unroll
      for (int i = 0; i < Tile::kValueDim / 4; i += 2) {
        *reinterpret_cast<uint32_t*>(out + target(i)) = Normalize(
            values[source(i)], values[source(i + 1)], result.totals[which]);
      }
      if (threadIdx.x % 4 == 0 && part == 0) {
        StoreLogSum(args.log_sums, item.first_row + row, head,
                    result.totals[which]);
      }
      continue;
    }
    const int slot = item.first_slot + row;
    float* out = args.slot_values + slot * args.out.cols + col;
#pragma unroll
    for (int i = 0; i < Tile::kValueDim / 4; i += 2) {
      *reinterpret_cast<float2*>(out + target(i)) = {values[source(i)],
                                                     values[source(i + 1)]};
    }
    if (threadIdx.x % 4 == 0 && part == 0) {
      reinterpret_cast<SoftmaxTotals*>(
          args.slot_totals)[slot * (args.out.cols / Tile::kDim) + head] =
          result.totals[which];
    }
  }
}

// The next piece of work for one of `workers`, or `count` and more if none is
// left. It is called after each piece, so the last call wraps the counter to 0.
__device__ inline unsigned ClaimWork(const AttentionPlan& plan, unsigned count,
                                     unsigned workers) {
  return count <= workers
             ? count
             : workers + atomicInc(&plan.counts->claimed, count - 1);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_
