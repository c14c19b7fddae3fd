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

// A thread's part of the result over some keys. In each half, element i belongs
// to query lane % 4 * 2 + i % 2, and to column i / 2 * 8 + lane / 4 of the
// warp's 16.
template <int kHalves>
struct DecodeResult {
  SoftmaxTotals totals[kHalves][2];
  float values[kHalves][4] = {};

  __device__ void FoldIn(const DecodeResult& segment) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Fold fold(totals[half][i], segment.totals[half][i]);
        values[half][i] = fold(values[half][i], segment.values[half][i]);
        values[half][i + 2] =
            fold(values[half][i + 2], segment.values[half][i + 2]);
      }
    }
  }
};

// Keys are numbered from the start of the segment. The attenders must meet
// between one segment and the next.
template <typename Memory>
class SegmentAttention {
 public:
  using Result = DecodeResult<Memory::kHalves>;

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

  template <typename AwaitQueries>
  __device__ Result Run(const AwaitQueries& await_queries) {
    Score(await_queries);
    const unsigned tiles = CeilDiv<unsigned>(end_, kKeys);
    ring_.Advance(tiles);
    MeetAt<kAttenders>(kAmongAttenders);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) Weigh(half * 8 + warp_);

    if (lane() < tiles) {
      const RingPlace<Memory> place = ring_.After(lane());
      AwaitPhase(place.filled(), place.parity());
    }
    __syncwarp();
    uint32_t values[kTiles][kRuns][4];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) LoadValues(tile, values[tile]);
    MeetAt<kAttenders>(kAmongAttenders);
    if (const unsigned tile = LaneOnceLoaded(values); tile < tiles) {
      Arrive(ring_.After(tile).emptied());
    }
    ring_.Advance(tiles);

    Result result;
    float sums[kHalves] = {};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile == kTiles / 2 && tiles <= tile) break;
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        AddValues(half, tile, values[tile], result.values[half]);
        AddWeights(half, tile, sums[half]);
      }
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      FindTotals(half, sums[half], result.totals[half]);
    }
    return result;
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

  // Numbers the lanes in an order that depends on every fourth word, so that
  // an arrival cannot overtake their loads: see ArriveOnceSummed.
  template <typename Loaded>
  __device__ static unsigned LaneOnceLoaded(const Loaded& loaded) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < sizeof(loaded) / sizeof(bits); i += 4) {
      bits |= reinterpret_cast<const uint32_t*>(&loaded)[i];
    }
    return (__ballot_sync(kWholeWarp, bits != 0) ^ lane()) % kWarpSize;
  }

  // Old keys go to registers before the queries have come, which leaves the
  // ring free for all of the values.
  template <typename AwaitQueries>
  __device__ void Score(const AwaitQueries& await_queries) {
    const int first = warp_ * kWarpRuns * kRunKeys;
    const int tile = warp_ / kWarpsPerTile;
    const bool all_old = first + kWarpRuns * kRunKeys <= first_fresh_;
    if (tile * kKeys >= end_) {
      await_queries();
      return;
    }
    const RingPlace<Memory> place = ring_.After(tile);
    const auto release = [&](const auto& loaded) {
      if (LaneOnceLoaded(loaded) < kTiles) Arrive(place.emptied());
    };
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
      release(keys);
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
      if (half == 0 && !all_old) release(scores);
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

  // Slots that no query sees may hold NaN, so zeros take their place.
  __device__ void LoadValues(int tile, uint32_t (&values)[kRuns][4]) const {
    const int row = lane() / 16 * 8 + lane() % 8;
    const int chunk = (2 * warp_ + lane() / 8 % 2) % (kDim / kChunk);
    const uint32_t fresh =
        SharedAddress(memory_.fresh) + TileOffset<kRunKeys>(row | 8, chunk);
    const uint32_t old =
        ring_.After(tile).tile() + TileOffset<kRunKeys>(row, chunk);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int first = tile * kKeys + run * kRunKeys;
      uint32_t from =
          first < first_fresh_ - row ? old + run * Memory::kRunBytes : fresh;
      if (first >= end_ - row || (first == 0 && row < first_)) {
        from = SharedAddress(&memory_.zeros);
      }
      LoadMatricesTransposed(values[run], from);
    }
  }

  __device__ void AddValues(int half, int tile,
                            const uint32_t (&values)[kRuns][4],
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
