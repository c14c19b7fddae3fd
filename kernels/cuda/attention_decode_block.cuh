// What the three roles in a block of DecodeAttention share. One warp fetches
// keys and values into a ring of tiles, three prepare each piece's queries, and
// eight attend.
#ifndef BATON_KERNELS_CUDA_ATTENTION_DECODE_BLOCK_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_DECODE_BLOCK_CUH_

#include <cuda.h>

#include <climits>
#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_decode.h"
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/kv_tile.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {

inline constexpr int kAttendingWarps = 8;
inline constexpr int kAttenders = kAttendingWarps * kWarpSize;
inline constexpr int kPreparers = 3 * kWarpSize;
inline constexpr int kMeetingThreads = kAttenders + kPreparers;
inline constexpr int kDecodeThreads = kMeetingThreads + kWarpSize;

enum DecodeBarrier : int { kAmongAttenders = 1, kQueriesReady, kQueriesUsed };

// How much of a split sequence's fold falls to a block.
enum class FoldDuty : int { kNone, kShare, kAll };

struct DecodeArgs {
  CUtensorMap runs;  // [page][panel][vector and slot][64 columns]
  // Without a plan. Unless `rotates`, rope.qkv holds finished queries.
  AttentionArgs attention;
  RopeArgs rope;
  DecodePlan plan;
  bool rotates = false;
  uint8_t paired = 0;  // 1 if DecodeGeometry::pairs.

  // Keys from here on come from the projections, and not from the cache.
  __device__ int FirstFresh(const DecodePiece& piece) const {
    return rotates ? piece.first_stored : INT_MAX;
  }
  // A pair's blocks are a cluster, and so are next to each other.
  __device__ int team() const {
    return (blockIdx.x >> paired) / attention.cache.kv_heads << paired |
           (blockIdx.x & paired);
  }
  __device__ int kv_head() const {
    return (blockIdx.x >> paired) % attention.cache.kv_heads;
  }
};

// One query's numbers over a segment. Its size spreads eight over the banks.
struct QueryScratch {
  union {
    float scores[kSegmentKeys];
    struct {
      uint4 weights[kSegmentKeys / kChunk];
      // Of keys 8 * i + 2 * part and the next, at [i / 4][part][i % 4].
      float pair_sums[kSegmentKeys / 32][4][4];
    } weighed;
  };
  float rescales[4];  // Before each tile.
};

// What the attenders need of a query, worked out ahead of them.
struct alignas(16) QueryPlace {
  BFloat16* out;
  int position;
  int in_slots;  // Of its values, from the slot of the sequence's first row.
};

// A thread's part of the result over some keys, for eight queries. Element i
// belongs to query lane % 4 * 2 + i % 2, and to column i / 2 * 8 + lane / 4 of
// the warp's 16.
struct alignas(16) DecodeResult {
  SoftmaxTotals totals[2];
  float values[4] = {};

  __device__ void FoldIn(const DecodeResult& next) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Fold fold(totals[i], next.totals[i]);
      values[i] = fold(values[i], next.values[i]);
      values[i + 2] = fold(values[i + 2], next.values[i + 2]);
    }
  }
};

// For kHalves times eight queries. Runs, and the queries, are laid out by
// TileOffset.
template <int kHeadDim, int kHalfCount>
struct DecodeMemory {
  static constexpr int kDim = kHeadDim;
  static constexpr int kHalves = kHalfCount;
  static constexpr int kQueries = 8 * kHalves;
  static constexpr int kKeys = KeysPerTile(kDim);
  static constexpr int kTiles = kSegmentKeys / kKeys;
  static constexpr int kRunBytes = kRunKeys * kDim * sizeof(BFloat16);
  static constexpr int kTileBytes = kKeys / kRunKeys * kRunBytes;
  // With eight queries a block takes under half of a multiprocessor's memory,
  // and so can start beside the product before it.
  static constexpr int kStages = (96 << 10) / kTileBytes;
  static_assert(kTiles == 4);

  // A segment's tiles of keys pass through, and then those of its values.
  char tiles[kStages][kTileBytes];
  union {
    // A fresh key is in row position % 8, and its value eight rows later.
    char fresh[kRunBytes];
    // From the other block of a pair, which has the fresh keys.
    uint4 received_values[kHalves][kAttenders];
  };
  char queries[kQueries * kDim * sizeof(BFloat16)];
  QueryScratch of_query[kQueries];
  float largest[kQueries];
  QueryPlace places[kQueries];
  uint4 received_totals[kHalves][4];
  uint4 zeros;
  uint64_t received;
  uint64_t filled[kStages];
  uint64_t emptied[kStages];
  FoldDuty duty;
};
static_assert(2 * kMaxDecodeRows == kRunKeys);

// A place in the ring, which every role goes round in step.
template <typename Memory>
class RingPlace {
 public:
  __device__ explicit RingPlace(Memory& memory)
      : tiles_(SharedAddress(memory.tiles)),
        filled_(SharedAddress(memory.filled)),
        emptied_(SharedAddress(memory.emptied)) {}

  __device__ uint32_t tile() const {
    return tiles_ + stage_ * Memory::kTileBytes;
  }
  __device__ uint32_t filled() const { return filled_ + stage_ * 8; }
  __device__ uint32_t emptied() const { return emptied_ + stage_ * 8; }
  __device__ uint32_t parity() const { return parity_; }

  __device__ RingPlace After(int tiles) const {
    RingPlace place = *this;
    place.Advance(tiles);
    return place;
  }

  __device__ void Advance(int tiles) {
    stage_ += tiles;
    if (stage_ < Memory::kStages) return;
    stage_ -= Memory::kStages;
    parity_ ^= 1;
  }

 private:
  const uint32_t tiles_;
  const uint32_t filled_;
  const uint32_t emptied_;
  uint32_t stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_DECODE_BLOCK_CUH_
