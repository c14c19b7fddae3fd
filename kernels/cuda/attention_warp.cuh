// Attention of up to 16 queries by one warp, which widens the cache
// in registers as it multiplies.
//
// The tiles, segments and formulas are those of attention_kernel.cuh. Within a
// tensor-core step a quantised key's elements come in another order, which
// changes no bit on sm_90: there a step is summed exactly and rounded once.
#ifndef BATON_KERNELS_CUDA_ATTENTION_WARP_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_WARP_CUH_

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_partial.cuh"
#include "kernels/cuda/kv_tile.cuh"

namespace baton::kernels::cuda {

// The two products. Matrices are loaded as if the cache held 16-bit elements,
// so each stands for kInterleave matrices whose columns alternate.
template <int kHeadDim, Quantization kFormat>
struct WarpTile {
  static constexpr int kDim = kHeadDim;
  static constexpr int kValueDim = kDim;
  static constexpr int kKeys = KeysPerTile(kDim);
  static constexpr int kThreads = kWarpSize;
  static constexpr int kRuns = kKeys / kRunKeys;
  static constexpr int kInterleave = kPacking<kFormat>;
  using Stored = StoredTile<kDim, kKeys, kFormat>;
  static constexpr int kChunks = Stored::kChunksPerRow;
  static constexpr int kSharedBytes = 2 * Stored::kBytes;

  // One thread's share of each.
  using Queries = uint32_t[kDim / 16][4];
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];
  using Values = float[kDim / 2];

  // Pairs the queries' elements as WidenHalves pairs the keys'.
  __device__ static void LoadQueries(const AttentionArgs& args,
                                     const AttentionItem& item, int kv_head,
                                     Queries& queries) {
    struct alignas(4 * kInterleave) Piece {
      BFloat16 at[2 * kInterleave];
    };
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int query =
          min(QueryOfThread<WarpTile>(item, which), item.end_query - 1);
      const auto* from = reinterpret_cast<const Piece*>(
          RowOf(args.q, item.first_row + query / args.group) +
          (kv_head * args.group + query % args.group) * kDim);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const Piece piece = from[chunk * 4 + threadIdx.x % 4];
#pragma unroll
        for (int i = 0; i < kInterleave; ++i) {
          const int pair = chunk * kInterleave + i;
          queries[pair / 2][pair % 2 * 2 + which] =
              piece.at[i] | uint32_t{piece.at[kInterleave + i]} << 16;
        }
      }
    }
  }

  __device__ static void Score(Scores& scores, const Queries& queries,
                               const Stored& keys) {
    const int lane = threadIdx.x % kWarpSize;
    uint32_t row_factors[kKeys / 8];
#pragma unroll
    for (int key = 0; key < kKeys; key += 8) {
      row_factors[key / 8] = keys.RowFactors(key + lane / 4, key + lane / 4);
    }
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t words[4];
        LoadMatrices(words,
                     SharedAddress(keys.Chunk(key + lane / 16 * 8 + lane % 8,
                                              chunk + lane / 8 % 2)));
        uint32_t pairs[4 * kInterleave];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int row = key + i / 2 * 8 + lane / 4;
          WidenHalves<kFormat>(
              words[i],
              keys.GroupFactors(row_factors[key / 8 + i / 2], row, row,
                                2 * (chunk + i % 2) + lane % 4 / 2),
              &pairs[i * kInterleave]);
        }
#pragma unroll
        for (int i = 0; i < 2 * kInterleave; ++i) {
          WarpMma(&scores[key / 2 + i / kInterleave * 4],
                  queries[chunk / 2 * kInterleave + i % kInterleave],
                  &pairs[2 * i]);
        }
      }
    }
  }

  __device__ static void AddValues(Values& sums, const Weights& weights,
                                   const Stored& values) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const uint32_t* w = &weights[key / 4];
      const uint32_t a[4] = {w[0], w[1], w[2], w[3]};
      const int first_row = key + lane % 4 * 2;
      const uint32_t row_factors[] = {
          values.RowFactors(first_row, first_row + 1),
          values.RowFactors(first_row + 8, first_row + 9)};
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += 2) {
        uint32_t words[4];
        LoadMatricesTransposed(words, SharedAddress(values.Chunk(
                                          key + lane % 16, chunk + lane / 16)));
        uint32_t pairs[4][kInterleave];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int row = first_row + i % 2 * 8;
          WidenHalves<kFormat>(
              words[i],
              values.GroupFactors(row_factors[i % 2], row, row + 1,
                                  2 * (chunk + i / 2) + lane / 16),
              pairs[i]);
        }
#pragma unroll
        for (int i = 0; i < 2 * kInterleave; ++i) {
          const int word = i / kInterleave * 2;
          const uint32_t b[] = {pairs[word][i % kInterleave],
                                pairs[word + 1][i % kInterleave]};
          WarpMma(&sums[(chunk * kInterleave + i) * 4], a, b);
        }
      }
    }
  }
};

// Hides the keys of one run that are not wanted or lie after their query.
__device__ inline void MaskRun(const Run& run, const int (&last_keys)[2],
                               float* scores) {
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const unsigned seen =
        (run.wanted & FirstKeys(last_keys[which] + 1 - run.position)) >>
        threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((seen >> (i / 2 * 8 + i % 2) & 1) == 0) {
        scores[i / 2 * 4 + which * 2 + i % 2] = -INFINITY;
      }
    }
  }
}

// The item's keys are numbered along `runs`, kRunKeys to each. While one of the
// two tiles in `shared` is multiplied, the other is being copied.
template <typename Tile, typename Runs>
__device__ void AttendByWarp(const AttentionArgs& args,
                             const AttentionItem& item, int kv_head,
                             const Runs& runs, char* shared) {
  const typename Tile::Stored keys(shared);
  const typename Tile::Stored values(shared + Tile::Stored::kBytes);
  const int value_vector = args.cache.kv_heads + kv_head;
  RunFinder<Runs, 1> finder(args, item.seat, runs, item.first_key / kRunKeys);
  const auto refill = [&](const typename Tile::Stored& tile, int vector,
                          int key) {
    __syncwarp();
    if (key < item.end_key) {
#pragma unroll
      for (int i = 0; i < Tile::kRuns; ++i) {
        tile.Copy(args.cache, finder.At(i), vector, i * kRunKeys);
      }
    }
    CommitCopies();
  };
  refill(keys, kv_head, item.first_key);
  refill(values, value_vector, item.first_key);

  typename Tile::Queries queries;
  Tile::LoadQueries(args, item, kv_head, queries);
  const auto last_key = [&](int which) {
    return LastKeyUpTo(args, item.first_position +
                                 QueryOfThread<Tile>(item, which) / args.group);
  };
  const int last_keys[] = {last_key(0), last_key(1)};

  PartialAttention<Tile> result;
  for (int key = item.first_key; key < item.end_key;) {
    PartialAttention<Tile> segment;
    const int end = min(key + kSegmentKeys, item.end_key);
#pragma unroll 1
    for (; key < end; key += Tile::kKeys) {
      AwaitCopies<1>();
      __syncwarp();
      typename Tile::Scores scores;
      Tile::Score(scores, queries, keys);
#pragma unroll
      for (int i = 0; i < Tile::kRuns; ++i) {
        MaskRun(finder.At(i), last_keys, &scores[i * kRunKeys / 2]);
      }
      finder.Advance(Tile::kRuns);
      refill(keys, kv_head, key + Tile::kKeys);

      typename Tile::Weights weights;
      segment.Weigh(scores, args.scale_log2, weights);
      AwaitCopies<1>();
      __syncwarp();
      Tile::AddValues(segment.values, weights, values);
      refill(values, value_vector, key + Tile::kKeys);
    }
    result.FoldIn(segment);
  }
  StoreAttention(args, item, kv_head, result);
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_WARP_CUH_
