// Flash attention over the work list. Blocks stay resident and claim items.
//
// A thread holds parts of two queries, eight apart. In its Scores and Values,
// element i belongs to query i / 2 % 2 and to column
// i / 4 * 8 + lane % 4 * 2 + i % 2.
#ifndef BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/kv_cache.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {

// Copies an item's keys and values into the stages, tile after tile. Each warp
// takes a run of 16 keys, which never straddles pages.
template <typename Tile>
class KeyLoader {
 public:
  __device__ KeyLoader(const AttentionArgs& args, const AttentionItem& item,
                       int kv_head)
      : args_(args),
        seat_(item.seat),
        kv_head_(kv_head),
        end_key_(item.end_key),
        tile_key_(item.first_key) {}

  // Commits one group of copies, which is empty after the last tile. Slots
  // past the end may hold NaN, so zeros take their place.
  __device__ void LoadNext(uint32_t stage) {
    if (tile_key_ < end_key_) {
      const unsigned lane = threadIdx.x % kWarpSize;
      const unsigned warp = threadIdx.x / kWarpSize;
      const unsigned first_row = warp % kRuns * 16;
      const int key = tile_key_ + first_row;
      if (tile_ % kWarpSize == 0) LookUpPages(key + lane * Tile::kKeys);
      const auto* keys = reinterpret_cast<const BFloat16*>(
          __shfl_sync(kWholeWarp, run_, tile_ % kWarpSize));
#pragma unroll
      for (int pass = 0; pass < 2 / kWarpsPerRun; ++pass) {
        const int is_value = pass + warp / kRuns;
        const BFloat16* from =
            keys + is_value * KeyToValue(args_.cache) + lane * kChunk;
#pragma unroll
        for (int i = 0; i < 16 * Tile::kChunksPerRow; i += kWarpSize) {
          const unsigned row = (i + lane) / Tile::kChunksPerRow;
          const unsigned chunk = (i + lane) % Tile::kChunksPerRow;
          CopyAsync(stage + is_value * Tile::kKeyBytes + first_row * 128 +
                        TileOffset<Tile::kKeys>(row, chunk),
                    from + i * kChunk, static_cast<int>(row) < end_key_ - key);
        }
      }
      ++tile_;
      tile_key_ += Tile::kKeys;
    }
    CommitCopies();
  }

 private:
  static constexpr int kRuns = Tile::kKeys / 16;
  // With two, one takes the keys and the other the values.
  static constexpr int kWarpsPerRun = Tile::kThreads / kWarpSize / kRuns;
  static_assert(kWarpsPerRun == 1 || kWarpsPerRun == 2);

  // Each lane finds the warp's run in one of the next 32 tiles.
  __device__ void LookUpPages(int key) {
    run_ = reinterpret_cast<uintptr_t>(KeyAt(
        args_.cache, args_.table, seat_, kv_head_, key < end_key_ ? key : 0));
  }

  const AttentionArgs& args_;
  const int seat_;
  const int kv_head_;
  const int end_key_;
  int tile_key_;
  unsigned tile_ = 0;
  uintptr_t run_ = 0;
};

template <typename Tile>
__device__ void LoadQueries(const AttentionArgs& args,
                            const AttentionItem& item, int kv_head,
                            uint32_t to) {
  const int chunk = threadIdx.x % Tile::kChunksPerRow;
  for (int row = threadIdx.x / Tile::kChunksPerRow; row < kItemQueries;
       row += Tile::kThreads / Tile::kChunksPerRow) {
    const int query = item.first_query + row;
    const bool valid = query < item.end_query;
    const BFloat16* from = RowOf(args.q, item.first_row);
    if (valid) {
      from += query / args.group * args.q.stride + chunk * kChunk +
              (kv_head * args.group + query % args.group) * Tile::kDim;
    }
    CopyAsync(to + TileOffset<kItemQueries>(row, chunk), from, valid);
  }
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
      largest = fmaxf(totals[query].largest,
                      __fmul_rn(ReduceLanes(largest, Max{}, 4), scale_log2));
      const float rescale = Exp2(__fsub_rn(totals[query].largest, largest));
      float sum = __fmul_rn(totals[query].sum, rescale);
#pragma unroll
      for (int i = 2 * query; i < Tile::kKeys / 2; i += 4) {
        const float low = Exp2(__fmaf_rn(scores[i], scale_log2, -largest));
        const float high = Exp2(__fmaf_rn(scores[i + 1], scale_log2, -largest));
        sum = __fadd_rn(sum, __fadd_rn(low, high));
        weights[i / 2] = PackPair(low, high);
      }
      totals[query] = {largest, sum};
#pragma unroll
      for (int i = 2 * query; i < Tile::kDim / 2; i += 4) {
        values[i] = __fmul_rn(values[i], rescale);
        values[i + 1] = __fmul_rn(values[i + 1], rescale);
      }
    }
  }

  __device__ void FoldIn(const PartialAttention& segment) {
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      SoftmaxTotals next = segment.totals[query];
      next.sum = ReduceLanes(next.sum, Sum{}, 4);
      const Fold fold(totals[query], next);
#pragma unroll
      for (int i = 2 * query; i < Tile::kDim / 2; i += 4) {
        values[i] = fold(values[i], segment.values[i]);
        values[i + 1] = fold(values[i + 1], segment.values[i + 1]);
      }
    }
  }
};

// The sequence's number for this thread's first (0) or second (1) query.
__device__ inline int QueryOfThread(const AttentionItem& item, int which) {
  return item.first_query + threadIdx.x / kWarpSize * 16 +
         threadIdx.x % kWarpSize / 4 + which * 8;
}

template <typename Tile>
__device__ void StoreAttention(const AttentionArgs& args,
                               const AttentionItem& item, int kv_head,
                               const PartialAttention<Tile>& result) {
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int query = QueryOfThread(item, which);
    if (query >= item.end_query) continue;
    const int row = query / args.group;
    const int head = kv_head * args.group + query % args.group;
    const int col = head * Tile::kDim + threadIdx.x % 4 * 2;
    const float* values = &result.values[2 * which];
    if (item.first_slot < 0) {
      BFloat16* out = RowOf(args.out, item.first_row + row) + col;
#pragma unroll
      for (int i = 0; i < Tile::kDim / 2; i += 4) {
        *reinterpret_cast<uint32_t*>(out + 2 * i) =
            Normalize(values[i], values[i + 1], result.totals[which]);
      }
      continue;
    }
    const int slot = item.first_slot + row;
    float* out = args.slot_values + slot * args.out.cols + col;
#pragma unroll
    for (int i = 0; i < Tile::kDim / 2; i += 4) {
      *reinterpret_cast<float2*>(out + 2 * i) = {values[i], values[i + 1]};
    }
    if (threadIdx.x % 4 == 0) {
      reinterpret_cast<SoftmaxTotals*>(
          args.slot_totals)[slot * (args.out.cols / Tile::kDim) + head] =
          result.totals[which];
    }
  }
}

// `stages` is 2 or 3.
template <typename Tile>
__device__ void Attend(const AttentionArgs& args, const AttentionItem& item,
                       int kv_head, uint32_t shared, int stages) {
  const auto stage_at = [&](int index) {
    return shared + Tile::kQueryBytes + index * Tile::kStageBytes;
  };
  LoadQueries<Tile>(args, item, kv_head, shared);
  KeyLoader<Tile> loader(args, item, kv_head);
  for (int i = 0; i < stages - 1; ++i) loader.LoadNext(stage_at(i));

  // The last key that each query sees, less this lane's first column.
  int last_keys[2];
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    last_keys[which] = item.first_position +
                       QueryOfThread(item, which) / args.group -
                       threadIdx.x % 4 * 2;
  }
  const int seen_by_all = item.first_position + item.first_query / args.group;

  PartialAttention<Tile> result;
  int filling = stages - 1;
  int reading = 0;
  for (int key = item.first_key; key < item.end_key;) {
    PartialAttention<Tile> segment;
    const int end = min(key + kSegmentKeys, item.end_key);
#pragma unroll 1
    for (; key < end; key += Tile::kKeys) {
      stages == 3 ? AwaitCopies<1>() : AwaitCopies<0>();
      Tile::PublishCopies();
      __syncthreads();

      typename Tile::Scores scores;
      Tile::StartScores(scores, shared, stage_at(reading));
      loader.LoadNext(stage_at(filling));
      Tile::FinishScores(scores);
      if (key + Tile::kKeys - 1 > seen_by_all) {
#pragma unroll
        for (int i = 0; i < Tile::kKeys / 2; ++i) {
          if (i / 4 * 8 + i % 2 > last_keys[i / 2 % 2] - key) {
            scores[i] = -INFINITY;
          }
        }
      }
      if (key < args.first_key && threadIdx.x % 4 == 0) {
        scores[0] = scores[2] = -INFINITY;
      }
      typename Tile::Weights weights;
      segment.Weigh(scores, args.scale_log2, weights);
      Tile::AddValues(segment.values, weights,
                      stage_at(reading) + Tile::kKeyBytes);
      filling = reading;
      reading = reading + 1 == stages ? 0 : reading + 1;
    }
    result.FoldIn(segment);
  }
  StoreAttention(args, item, kv_head, result);
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    AttentionKernel(const __grid_constant__ AttentionArgs args, int stages) {
  extern __shared__ __align__(1024) char attention_tiles[];
  auto& handed_on = *reinterpret_cast<unsigned*>(
      attention_tiles + Tile::SharedBytes(stages) - kChunkBytes);
  EnterKernel();
  const unsigned kv_heads = args.cache.kv_heads;
  const unsigned count = args.plan.counts->items * kv_heads;
  for (unsigned work = blockIdx.x; work < count; work = handed_on) {
    const AttentionItem item = args.plan.items[work / kv_heads];
    Attend<Tile>(args, item, work % kv_heads, SharedAddress(attention_tiles),
                 stages);
    // There is one claim for each piece of work, so the last wraps to zero.
    if (threadIdx.x == 0) {
      handed_on =
          count <= gridDim.x
              ? count
              : gridDim.x + atomicInc(&args.plan.counts->claimed, count - 1);
    }
    __syncthreads();
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_
