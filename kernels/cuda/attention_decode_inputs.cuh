// The two roles that feed a block of DecodeAttention. Both run ahead across
// pieces.
#ifndef BATON_KERNELS_CUDA_ATTENTION_DECODE_INPUTS_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_DECODE_INPUTS_CUH_

#include <cstdint>

#include "kernels/cuda/attention_decode_block.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/rope.cuh"
#include "kernels/cuda/tensor_copy.cuh"

namespace baton::kernels::cuda {

// Lane i has the page of run i of the segment at `key`, in each half-warp.
__device__ inline int LookUpRuns(const AttentionArgs& args,
                                 const DecodePiece& piece, int key) {
  const int position = key + threadIdx.x % 16 * kRunKeys;
  return position < piece.end_key
             ? PageOf(args.cache, args.table, piece.seat, position)
             : 0;
}

template <typename Memory>
__device__ void FetchSegment(const DecodeArgs& args, int key, int end_key,
                             int page, RingPlace<Memory>& ring) {
  constexpr int kRuns = Memory::kKeys / kRunKeys;
  const KvCache& cache = args.attention.cache;
  const int lane = threadIdx.x % kWarpSize;
  const int runs = CeilDiv(min(end_key - key, kSegmentKeys), kRunKeys);
  const int slot = (key + lane * kRunKeys) % cache.page_size;
  const uint64_t policy = CachePolicy(/*once=*/true);
  for (int vector = args.kv_head(); vector < 2 * cache.kv_heads;
       vector += cache.kv_heads) {
    for (int first = 0; first < runs; first += kRuns) {
      const int count = min(runs - first, kRuns);
      AwaitPhase(ring.emptied(), ring.parity() ^ 1);
      if (lane == first) {
        ArriveExpecting(ring.filled(), count * Memory::kRunBytes);
      }
      if (lane >= first && lane < first + count) {
        LoadBox(ring.tile() + (lane - first) * Memory::kRunBytes, args.runs,
                {0, vector * cache.page_size + slot, 0, page}, ring.filled(),
                policy);
      }
      __syncwarp();
      ring.Advance(1);
    }
  }
}

// If the kernel stores this step's keys itself, those that it fetches are older
// than the plan, and it need not wait for the kernels ahead of it.
template <typename Memory>
__device__ void FetchKeys(const DecodeArgs& args, const DecodeShare& share,
                          Memory& memory) {
  RingPlace<Memory> ring(memory);
  DecodePiece piece = share.first_piece;
  int page = LookUpRuns(args.attention, piece, piece.first_key);
  if (!args.rotates) AwaitEarlierKernels();
  for (int next = share.begin + 1; next <= share.end; ++next) {
    DecodePiece following = {};
    if (next < share.end) following = args.plan.pieces[next];
    for (int key = piece.first_key; key < piece.end_key; key += kSegmentKeys) {
      const int next_page =
          key + kSegmentKeys < piece.end_key
              ? LookUpRuns(args.attention, piece, key + kSegmentKeys)
              : LookUpRuns(args.attention, following, following.first_key);
      FetchSegment(args, key, piece.end_key, page, ring);
      page = next_page;
    }
    piece = following;
  }
}

// Takes one of a piece's heads to shared memory: its queries come first, then
// its keys, then its values.
template <typename Memory>
class HeadPreparer {
 public:
  // Reads nothing that earlier kernels may still be writing. Lanes past `count`
  // stay for the norm's reduction.
  __device__ HeadPreparer(const DecodeArgs& args, const DecodePiece& piece,
                          int number, int count, Memory& memory)
      : spare_(number >= count),
        head_(Describe(args, piece, min(number, count - 1))),
        rope_(args.rope, args.attention.cache.kv_heads, Memory::kDim,
              head_.in_row),
        source_(rope_.Source(piece.first_row + head_.row)) {
    const KvCache& cache = args.attention.cache;
    const int position = piece.first_position + head_.row;
    const int vector = head_.in_row - args.rope.q_heads;
    if (args.rotates) rope_.LoadRotation(position);
    if (vector >= 0 && !spare_ && position < piece.end_key &&
        position >= max(piece.first_key, piece.first_stored)) {
      in_cache_ = reinterpret_cast<BFloat16*>(
          VectorInPage(
              cache, {Memory::kDim * sizeof(BFloat16)},
              PageOf(cache, args.attention.table, piece.seat, position), vector,
              position % cache.page_size)
              .elements);
    }
    const int fresh_row = (vector < cache.kv_heads ? 0 : 8) + position % 8;
    const auto in_block = [&](unsigned col) {
      return reinterpret_cast<BFloat16*>(
          vector < 0
              ? memory.queries +
                    TileOffset<Memory::kQueries>(number, col / kChunk)
              : memory.fresh + TileOffset<kRunKeys>(fresh_row, col / kChunk));
    };
    low_ = in_block(rope_.low_col);
    high_ = in_block(rope_.high_col);
    // So that the address is ready and translated when the projections are.
    PrefetchLine(source_);
    if (in_cache_ != nullptr) PrefetchLine(in_cache_);
  }

  __device__ void Load(bool rotates) {
    rope_.Take(rope_.Fetch(source_));
    if (rotates) rope_.Apply();
  }

  __device__ void StoreInBlock() const {
    if (spare_) return;
    StoreChunk(low_, rope_.low);
    StoreChunk(high_, rope_.high);
  }

  __device__ void StoreInCache() const {
    if (in_cache_ != nullptr) rope_.Store(in_cache_);
  }

 private:
  struct Head {
    int row;     // Of the sequence.
    int in_row;  // As HeadRope counts.
  };

  __device__ static Head Describe(const DecodeArgs& args,
                                  const DecodePiece& piece, int number) {
    const int group = args.attention.group;
    const int stored = number - piece.rows * group;
    if (stored < 0) {
      return {number / group, args.kv_head() * group + number % group};
    }
    const int key = args.rope.q_heads + args.kv_head();
    return stored < piece.rows
               ? Head{stored, key}
               : Head{stored - piece.rows, key + args.attention.cache.kv_heads};
  }

  __device__ static void PrefetchLine(const void* line) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
  }

  const bool spare_;
  const Head head_;
  HeadRope rope_;
  const BFloat16* const source_;
  BFloat16* in_cache_ = nullptr;
  BFloat16* low_;
  BFloat16* high_;
};

template <int kDim>
__device__ QueryPlace PlaceOf(const DecodeArgs& args, const DecodePiece& piece,
                              int query) {
  const int group = args.attention.group;
  const Rows& out = args.attention.out;
  const int row = query / group;
  const int col = (args.kv_head() * group + query % group) * kDim;
  return {RowOf(out, piece.first_row + row) + col, piece.first_position + row,
          row * out.cols + col};
}

template <typename Memory>
__device__ void PrepareQueries(const DecodeArgs& args, const DecodeShare& share,
                               Memory& memory) {
  constexpr int kLanes = LanesOfHead(Memory::kDim);
  constexpr int kAtOnce = kPreparers / kLanes;
  const int thread = threadIdx.x - kAttenders;
  DecodePiece piece = share.first_piece;
  for (int index = share.begin; index < share.end; ++index) {
    if (index > share.begin) piece = args.plan.pieces[index];
    const bool has_fresh = args.FirstFresh(piece) < piece.end_key;
    const int count = piece.rows * (args.attention.group + (has_fresh ? 2 : 0));
    const auto store_place = [&] {
      if (thread >= Memory::kQueries) return;
      memory.places[thread] = PlaceOf<Memory::kDim>(args, piece, thread);
    };
    if (index == share.begin) store_place();
    for (int first = 0; first < count; first += kAtOnce) {
      HeadPreparer head(args, piece, first + thread / kLanes, count, memory);
      AwaitEarlierKernels();
      head.Load(args.rotates);
      if (first == 0 && index > share.begin) {
        MeetAt<kMeetingThreads>(kQueriesUsed);
        store_place();
      }
      head.StoreInBlock();
      if (first + kAtOnce >= count) ArriveAt<kMeetingThreads>(kQueriesReady);
      head.StoreInCache();
    }
  }
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_DECODE_INPUTS_CUH_
