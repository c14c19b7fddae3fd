// One segment's attention by eight warps, with the bits of
// PartialAttention::Weigh. They divide the keys to score them, the queries to
// weigh them, and the values' columns to sum them. In both products the cache
// takes the tensor cores' 16-row side and the queries the 8-row side.
#ifndef BATON_KERNELS_CUDA_ATTENTION_DECODE_SEGMENT_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_DECODE_SEGMENT_CUH_

#include <cstdint>

#include "kernels/cuda/attention_decode_block.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {

// Keys are numbered from the start of the segment. The attenders must meet
// between one segment and the next.
template <typename Memory>
class SegmentAttention {
 public:
  __device__ SegmentAttention(const DecodeArgs& args, const DecodePiece& piece,
                              int key, int warp, Memory& memory,
                              RingPlace<Memory>& ring)
      : memory_(memory),
        ring_(ring),
        warp_(warp),
        scale_log2_(args.attention.scale_log2),
        queries_(piece.rows * args.attention.group),
        key_(key),
        first_(args.attention.first_key - key),
        end_(min(piece.end_key - key, kSegmentKeys)),
        first_fresh_(min(args.FirstFresh(piece) - key, end_)) {}

  // Folds the segment into `results`.
  template <typename AwaitQueries>
  __device__ void Run(const AwaitQueries& await_queries,
                      DecodeResult (&results)[Memory::kHalves]) {
    const unsigned tiles = CeilDiv<unsigned>(end_, kKeys);
    const RingPlace<Memory> first_keys = ring_;
    ring_.Advance(tiles);
    const RingPlace<Memory> own = ring_.After(lane() % kTiles);
    uint32_t rows[kTiles * kRuns];
#pragma unroll
    for (int run = 0; run < kTiles * kRuns; ++run) {
      rows[run] = ValuesOf(run);
      // Or the compiler would put this off until the queries have come.
      asm volatile("" : "+r"(rows[run]));
    }
    ring_.Advance(tiles);

    Score(first_keys, await_queries);
    MeetAt<kAttenders>(kAmongAttenders);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) Weigh(half * 8 + warp_);

    if (lane() < tiles) AwaitPhase(own.filled(), own.parity());
    __syncwarp();
    uint32_t values[kTiles * kRuns][4];
#pragma unroll
    for (int run = 0; run < kTiles * kRuns; ++run) {
      LoadMatricesTransposed(values[run], rows[run]);
    }
    MeetAt<kAttenders>(kAmongAttenders);

    DecodeResult segment[kHalves];
    float sums[kHalves] = {};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile == kTiles / 2 && tiles <= tile) break;
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        AddValues(half, tile, &values[tile * kRuns], segment[half].values);
        AddWeights(half, tile, sums[half]);
      }
      // These sums need weights, which were loaded after all the values.
      if (tile == 0) {
        Release(own.emptied(), lane() % kTiles < tiles, segment[0].values);
      }
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      FindTotals(half, sums[half], segment[half].totals);
      results[half].FoldIn(segment[half]);
    }
  }

 private:
  static constexpr int kDim = Memory::kDim;
  static constexpr int kKeys = Memory::kKeys;
  static constexpr int kTiles = Memory::kTiles;
  static constexpr int kRuns = kKeys / kRunKeys;
  static constexpr int kHalves = Memory::kHalves;
  static constexpr int kWarpsPerTile = kAttendingWarps / kTiles;
  static constexpr int kWarpRuns = kRuns / kWarpsPerTile;

  __device__ static unsigned lane() { return threadIdx.x % kWarpSize; }

  // Four lanes, one of each lane % 4, arrive if they `want` to, once every
  // fourth word has been loaded: see ArriveOnceSummed.
  template <typename Loaded>
  __device__ static void Release(uint32_t barrier, bool want,
                                 const Loaded& loaded) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < sizeof(loaded) / sizeof(bits); i += 4) {
      bits |= reinterpret_cast<const uint32_t*>(&loaded)[i];
    }
    const unsigned chosen = __ballot_sync(kWholeWarp, bits != 0) & 1;
    if (want && lane() / 4 == chosen) Arrive(barrier);
  }

  // Where this lane's row of a run lies. Slots that no query sees may hold NaN,
  // so zeros take their place.
  __device__ uint32_t ValuesOf(unsigned run) const {
    const int row = lane() / 16 * 8 + lane() % 8;
    const int chunk = (2 * warp_ + lane() / 8 % 2) % (kDim / kChunk);
    const int first = run * kRunKeys;
    const uint32_t old = ring_.After(run / kRuns).tile() +
                         run % kRuns * Memory::kRunBytes +
                         TileOffset<kRunKeys>(row, chunk);
    const uint32_t fresh =
        SharedAddress(memory_.fresh) + TileOffset<kRunKeys>(row | 8, chunk);
    const uint32_t seen = first < first_fresh_ - row ? old : fresh;
    return first >= end_ - row || (first == 0 && row < first_)
               ? SharedAddress(&memory_.zeros)
               : seen;
  }

  // Old keys go to registers before the queries have come, which leaves the
  // ring free for all of the values.
  template <typename AwaitQueries>
  __device__ void Score(const RingPlace<Memory>& first_keys,
                        const AwaitQueries& await_queries) {
    const int first = warp_ * kWarpRuns * kRunKeys;
    const int tile = warp_ / kWarpsPerTile;
    const bool all_old = first + kWarpRuns * kRunKeys <= first_fresh_;
    if (tile * kKeys >= end_) {
      await_queries();
      return;
    }
    const RingPlace<Memory> place = first_keys.After(tile);
    static_assert(4 * kWarpsPerTile == kAttendingWarps);
    uint32_t rows[kWarpRuns];
#pragma unroll
    for (int run = 0; run < kWarpRuns; ++run) {
      const int key = first + run * kRunKeys + lane() % 16;
      rows[run] = key >= first_fresh_
                      ? SharedAddress(memory_.fresh) +
                            TileOffset<kRunKeys>(lane() % 8, lane() / 16)
                      : place.tile() +
                            key / kRunKeys % kRuns * Memory::kRunBytes +
                            TileOffset<kRunKeys>(lane() % 16, lane() / 16);
    }
    AwaitPhase(place.filled(), place.parity());
    if (!all_old) await_queries();
    uint32_t keys[kDim / 16][kWarpRuns][4];
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
#pragma unroll
      for (int run = 0; run < kWarpRuns; ++run) {
        LoadMatrices(keys[step][run], AtChunk<kRunKeys>(rows[run], 2 * step));
      }
    }
    if (all_old) {
      Release(place.emptied(), true, keys);
      await_queries();
    }

#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const uint32_t row =
          SharedAddress(memory_.queries) +
          TileOffset<Memory::kQueries>(half * 8 + lane() % 8, lane() / 8);
      float scores[kWarpRuns][4] = {};
#pragma unroll
      for (int step = 0; step < kDim / 16; step += 2) {
        uint32_t queries[4];
        LoadMatrices(queries, AtChunk<Memory::kQueries>(row, 2 * step));
#pragma unroll
        for (int i = 0; i < 2 * kWarpRuns; ++i) {
          WarpMma(scores[i % kWarpRuns],
                  keys[step + i / kWarpRuns][i % kWarpRuns],
                  &queries[i / kWarpRuns * 2]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kWarpRuns; ++i) {
        memory_.of_query[half * 8 + lane() % 4 * 2 + i % 2]
            .scores[first + i / 2 * 8 + lane() / 4] = scores[i / 4][i % 4];
      }
      if (half == 0 && !all_old) Release(place.emptied(), true, scores);
    }
  }

  // Moves the address of one of a row's first chunks on by `chunk`, which
  // shares no bit with that chunk's number.
  template <int kRows>
  __device__ static uint32_t AtChunk(uint32_t row, int chunk) {
    return (row ^ chunk % 8 * kChunkBytes) +
           TileOffset<kRows>(0, chunk / 8 * 8);
  }

  // A lane takes eight keys.
  __device__ void Weigh(int query) const {
    if (query >= queries_) return;
    QueryScratch& scratch = memory_.of_query[query];
    const int key = lane() * 8;
    Floats scores = LoadChunk(&scratch.scores[key]);
    const int last = memory_.places[query].position - key_ - key;
    if (key < first_) scores.at[0] = -INFINITY;
    float of_tile = -INFINITY;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i > last) scores.at[i] = -INFINITY;
      of_tile = fmaxf(of_tile, scores.at[i]);
    }
    of_tile = ReduceLanes(of_tile, Max{}, 8);

    const unsigned own_tile = lane() / 8;
    float before = 0;
    float largest = SoftmaxTotals().largest;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float score = __shfl_sync(kWholeWarp, of_tile, tile * 8);
      if (tile > own_tile) continue;
      before = largest;
      largest = NextLargest(before, score, scale_log2_);
    }
    __syncwarp();  // The weights take the scores' place.
    uint32_t weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &scores.at[2 * i];
      const float low = Exp2(__fmaf_rn(pair[0], scale_log2_, -largest));
      const float high = Exp2(__fmaf_rn(pair[1], scale_log2_, -largest));
      weights[i] = PackPair(low, high);
      scratch.weighed.pair_sums[lane() / 4][i][lane() % 4] =
          __fadd_rn(low, high);
    }
    scratch.weighed.weights[lane()] = {weights[0], weights[1], weights[2],
                                       weights[3]};
    if (lane() % 8 == 0) {
      scratch.rescales[own_tile] = Exp2(__fsub_rn(before, largest));
    }
    if (lane() == kWarpSize - 1) memory_.largest[query] = largest;
  }

  __device__ void AddValues(int half, int tile, const uint32_t (*values)[4],
                            float (&sums)[4]) const {
    const QueryScratch* scratch = &memory_.of_query[half * 8];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] =
          __fmul_rn(sums[i], scratch[lane() % 4 * 2 + i % 2].rescales[tile]);
    }
#pragma unroll
    for (int run = 0; run < kRuns; run += 2) {
      uint32_t weights[4];
      LoadMatrices(
          weights,
          SharedAddress(&scratch[lane() % 8].weighed.weights[lane() / 8]) +
              (tile * kRuns + run) * kRunKeys * sizeof(BFloat16));
      WarpMma(sums, values[run], &weights[0]);
      WarpMma(sums, values[run + 1], &weights[2]);
    }
  }

  // A query's sum is taken in four parts. A lane has part lane / 8 of query
  // lane % 8.
  __device__ void AddWeights(int half, int tile, float& sum) const {
    const QueryScratch& scratch = memory_.of_query[half * 8 + lane() % 8];
    sum = __fmul_rn(sum, scratch.rescales[tile]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float4 pairs = *reinterpret_cast<const float4*>(
          scratch.weighed.pair_sums[2 * tile + i][lane() / 8]);
      for (const float pair : {pairs.x, pairs.y, pairs.z, pairs.w}) {
        sum = __fadd_rn(sum, pair);
      }
    }
  }

  __device__ void FindTotals(int half, float sum,
                             SoftmaxTotals (&totals)[2]) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = lane() % 4 * 2 + i;
      const auto part = [&](int number) {
        return __shfl_sync(kWholeWarp, sum, number * 8 + query);
      };
      totals[i] = {memory_.largest[half * 8 + query],
                   (part(0) + part(1)) + (part(2) + part(3))};
    }
  }

  Memory& memory_;
  RingPlace<Memory>& ring_;
  const int warp_;
  const float scale_log2_;
  const int queries_;
  const int key_;
  const int first_;  // At most 1.
  const int end_;
  const int first_fresh_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_DECODE_SEGMENT_CUH_
