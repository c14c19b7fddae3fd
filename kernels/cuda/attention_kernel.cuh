// Flash attention over the work list. Blocks stay resident and claim items.
//
// A Loader brings an item's tiles into Bytes(stages) of shared memory, with
// zeros for keys that no query sees. For each tile the block calls AwaitKeys,
// a barrier, then WhileScoring, then AwaitValues. The first and the last return
// where the tile is.
#ifndef BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_partial.cuh"
#include "kernels/cuda/attention_tile.cuh"

namespace baton::kernels::cuda {

// These two are KeysOf, for one of a sequence's queries.
__device__ inline int FirstKeyOf(const AttentionArgs& args,
                                 const AttentionItem& item, int query) {
  if (args.cache.window == 0) return args.first_key;
  const int begin =
      item.first_position + query / args.group + 1 - args.cache.window;
  return max(args.first_key, args.cache.dealt.OwnSlots(max(begin, 0)));
}

__device__ inline int LastKeyOf(const AttentionArgs& args,
                                const AttentionItem& item, int query) {
  const int position = item.first_position + query / args.group;
#pragma unroll 1
  for (int i = 0; i < args.num_images; ++i) {
    const ImageSpan image = args.images[i];
    if (image.seat == item.seat && position >= image.begin &&
        position < image.end) {
      return LastKeyUpTo(args, image.end - 1);
    }
  }
  return LastKeyUpTo(args, position);
}

// Hides the keys of the tile at `key` that lie before each query's first.
template <typename Tile>
__device__ void MaskEarlyKeys(const AttentionArgs& args,
                              const AttentionItem& item, int key,
                              typename Tile::Scores& scores) {
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int hidden =
        FirstKeyOf(args, item, QueryOfThread<Tile>(item, which)) - key -
        static_cast<int>(threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < Tile::kKeys / 4; ++i) {
      if (i / 2 * 8 + i % 2 < hidden) {
        scores[i / 2 * 4 + which * 2 + i % 2] = -INFINITY;
      }
    }
  }
}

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

template <typename Tile, typename Loader>
__device__ void Attend(const AttentionArgs& args, const AttentionItem& item,
                       int kv_head, int part, char* shared, int stages) {
  const uint32_t queries = SharedAddress(shared);
  LoadQueries<Tile>(args, item, kv_head, queries);
  Loader loader(args, item, kv_head, part, shared + Tile::kQueryBytes, stages);

  // The last key that each query sees, less this lane's first column.
  int last_keys[2];
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    last_keys[which] = LastKeyOf(args, item, QueryOfThread<Tile>(item, which)) -
                       threadIdx.x % 4 * 2;
  }
  const int seen_by_all =
      LastKeyUpTo(args, item.first_position + item.first_query / args.group);
  const int seen_by_all_from = FirstKeyOf(args, item, item.end_query - 1);

  PartialAttention<Tile> result;
  for (int key = item.first_key; key < item.end_key;) {
    PartialAttention<Tile> segment;
    const int end = min((key | (kSegmentKeys - 1)) + 1, item.end_key);
#pragma unroll 1
    for (; key < end; key += Tile::kKeys) {
      typename Tile::Scores scores;
      Tile::StartScores(scores, queries, loader.AwaitKeys());
      loader.WhileScoring();
      Tile::FinishScores(scores);
      if (key + Tile::kKeys - 1 > seen_by_all || key < seen_by_all_from)
          [[unlikely]] {
        if (key < seen_by_all_from)
          MaskEarlyKeys<Tile>(args, item, key, scores);
#pragma unroll
        for (int i = 0; i < Tile::kKeys / 2; ++i) {
          if (i / 4 * 8 + i % 2 > last_keys[i / 2 % 2] - key) {
            scores[i] = -INFINITY;
          }
        }
      }
      typename Tile::Weights weights;
      segment.Weigh(scores, args.scale_log2, weights);
      Tile::AddValues(segment.values, weights, loader.AwaitValues());
    }
    result.FoldIn(segment);
  }
  StoreAttention(args, item, kv_head, result, part);
}

// Queries, the loader's part, and a word for passing on the next item.
template <typename Tile, typename Loader>
constexpr int SharedBytes(int stages) {
  return Tile::kQueryBytes + Loader::Bytes(stages) + kChunkBytes;
}

template <typename Tile, typename Loader>
__device__ void AttendToItems(const AttentionArgs& args, char* shared,
                              int stages) {
  auto& handed_on = *reinterpret_cast<unsigned*>(
      shared + SharedBytes<Tile, Loader>(stages) - kChunkBytes);
  const unsigned repeats = args.cache.kv_heads * Tile::kParts;
  const unsigned count = args.plan.counts->items * repeats;
  for (unsigned work = blockIdx.x; work < count; work = handed_on) {
    const AttentionItem item = args.plan.items[work / repeats];
    Attend<Tile, Loader>(args, item, work % repeats / Tile::kParts,
                         work % Tile::kParts, shared, stages);
    if (threadIdx.x == 0) handed_on = ClaimWork(args.plan, count, gridDim.x);
    __syncthreads();
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_KERNEL_CUH_
