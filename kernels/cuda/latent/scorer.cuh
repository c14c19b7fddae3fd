// The warpgroup that multiplies queries by keys, and leaves softmax weights in
// each tile's stage. Score i of a thread belongs to its head i / 2 % 2 and to
// key i / 4 * 8 + lane % 4 * 2 + i % 2.
#ifndef BATON_KERNELS_CUDA_LATENT_SCORER_CUH_
#define BATON_KERNELS_CUDA_LATENT_SCORER_CUH_

#include <cstdint>

#include "kernels/cuda/latent/pipeline.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::latent {

using Scores = float[kTileKeys / 2];

// A head's reference score rises only when a score passes it by this much, in
// units of log 2. So the summers seldom have to rescale.
inline constexpr float kHeadroom = 8;

// Zeros stand in for heads past the last.
__device__ inline void LoadQueries(const Problem& problem, const Work& work,
                                   uint32_t to) {
  const int chunk = threadIdx.x % 8;
#pragma unroll 1
  for (int row = threadIdx.x % kGroupThreads / 8; row < kTileHeads;
       row += kGroupThreads / 8) {
    const int head = work.head_tile * kTileHeads + row;
    const bool valid = head < problem.heads;
    const BFloat16* from = RowOf(problem.args.q, work.row) +
                           (valid ? head * kWidth : 0) + chunk * kChunk;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      CopyAsync(to + TileOffset<64>(row, chunk) + panel * kPanelBytes,
                from + panel * 64, valid);
    }
  }
  CommitCopies();
  AwaitCopies<0>();
  PublishToWarpgroupMma();
}

__device__ inline void Score(uint32_t queries, uint32_t keys, Scores& scores) {
  const uint64_t a = PanelDescriptor(queries);
  const uint64_t b = PanelDescriptor(keys);
  BeginWarpgroupMma();
#pragma unroll
  for (int chunk = 0; chunk < kWidth / kChunk; chunk += 2) {
    const uint32_t step = TileOffset<64>(0, chunk) / kChunkBytes;
    WarpgroupMma(scores, a + step, b + step, chunk > 0);
  }
  CommitWarpgroupMma();
  AwaitWarpgroupMma();
  Pin(scores);
}

__device__ inline void Mask(uint64_t seen, Scores& scores) {
  if (seen == ~uint64_t{0}) return;
  seen >>= threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < kTileKeys / 2; ++i) {
    if ((seen >> (i / 4 * 8 + i % 2) & 1) == 0) scores[i] = -INFINITY;
  }
}

// Turns one head's scores into weights, and returns the factor for its earlier
// sums. totals.sum stays spread over each four lanes.
__device__ inline float Weigh(float* scores, float scale_log2,
                              SoftmaxTotals& totals) {
  float largest = -INFINITY;
#pragma unroll
  for (int i = 0; i < kTileKeys / 2; i += 4) {
    largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
  }
  largest = __fmul_rn(ReduceLanes(largest, Max{}, 4), scale_log2);
  if (largest <= __fadd_rn(totals.largest, kHeadroom)) largest = totals.largest;
  const float rescale = Exp2(__fsub_rn(totals.largest, largest));
  float sum = __fmul_rn(totals.sum, rescale);
#pragma unroll
  for (int i = 0; i < kTileKeys / 2; i += 4) {
    scores[i] = Exp2(__fmaf_rn(scores[i], scale_log2, -largest));
    scores[i + 1] = Exp2(__fmaf_rn(scores[i + 1], scale_log2, -largest));
    sum = __fadd_rn(sum, __fadd_rn(scores[i], scores[i + 1]));
  }
  totals = {largest, sum};
  return rescale;
}

__device__ inline void StoreWeights(const Scores& weights, uint32_t panel) {
  const unsigned thread = threadIdx.x % kGroupThreads;
  const uint32_t first =
      panel + TileOffset<64>(thread / kWarpSize * 16 + thread % 16,
                             thread % kWarpSize / 16);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* w = &weights[8 * i];
    StoreMatrices(first ^ 2 * i * kChunkBytes,
                  {PackPair(w[0], w[1]), PackPair(w[2], w[3]),
                   PackPair(w[4], w[5]), PackPair(w[6], w[7])});
  }
}

__device__ inline void RunScorer(const Problem& problem, Shared& shared) {
  const unsigned quad = threadIdx.x % kGroupThreads / 4;
  const uint32_t queries = SharedAddress(shared.queries);
  int stage = 0;
  for (unsigned index = blockIdx.x; index < CountWork(problem);) {
    const Work work(problem, index);
    LoadQueries(problem, work, queries);
    for (int left = work.end_key - work.first_key; left > 0;) {
      const int left_after = max(0, left - work.segment_keys);
      SoftmaxTotals totals[2];
      for (; left > left_after; left -= kTileKeys, stage ^= 1) {
        const uint32_t keys = SharedAddress(shared.keys[stage]);
        Notes& notes = shared.notes[stage];
        KeysLoaded::Await(stage);
        const uint64_t seen = *reinterpret_cast<const uint64_t*>(notes.seen);
        index = notes.next_work;
        Scores scores;
        Score(queries, keys, scores);
        Mask(seen, scores);
        const float2 rescales = {
            Weigh(&scores[0], problem.scale_log2, totals[0]),
            Weigh(&scores[2], problem.scale_log2, totals[1])};
        if (threadIdx.x % 4 == 0) notes.rescales[quad] = rescales;
        if (left - kTileKeys <= left_after) {
          const float4 finished = {
              totals[0].largest, ReduceLanes(totals[0].sum, Sum{}, 4),
              totals[1].largest, ReduceLanes(totals[1].sum, Sum{}, 4)};
          if (threadIdx.x % 4 == 0) notes.totals[quad] = finished;
        }
        AmongScorers::Await();  // No warp is still reading the last panel.
        StoreWeights(scores, keys + kLastPanel);
        PublishToWarpgroupMma();
        KeysWeighed::Arrive(stage);
      }
    }
  }
}

}  // namespace baton::kernels::cuda::latent

#endif  // BATON_KERNELS_CUDA_LATENT_SCORER_CUH_
