// The warpgroup that claims work and gathers tokens into the stages, as
// bfloat16. Each warp takes 16 keys of a tile.
#ifndef BATON_KERNELS_CUDA_LATENT_LOADER_CUH_
#define BATON_KERNELS_CUDA_LATENT_LOADER_CUH_

#include <cstdint>

#include "kernels/cuda/latent/chunks.cuh"
#include "kernels/cuda/latent/pipeline.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/latent_format.h"

namespace baton::kernels::cuda::latent {

// Follows key lane % 16 of the warp's run, tile after tile. An address takes
// two loads, of the selection and of the block table; each is issued a tile
// before its result is needed.
template <int kTokenBytes>
class TokenFinder {
 public:
  __device__ TokenFinder(const Problem& problem, const Item& item)
      : problem_(problem),
        row_(item.row),
        seat_(item.seat),
        end_key_(item.end_key),
        key_(item.first_key + threadIdx.x % kGroupThreads / kWarpSize * 16 +
             threadIdx.x % 16) {
    const int first = NextPosition();
    const int second = NextPosition();
    position_ = NextPosition();
    LookUp(first);
    const int first_page = page_;
    const int first_slot = slot_;
    LookUp(second);
    offset_ = OffsetOf(first_page, first_slot);
  }

  // In bytes from the cache's start, or negative if the key does not count.
  __device__ int64_t offset() const { return offset_; }

  __device__ void Advance() {
    offset_ = OffsetOf(page_, slot_);
    LookUp(position_);
    position_ = NextPosition();
  }

 private:
  __device__ int NextPosition() {
    const int key = key_;
    key_ += kTileKeys;
    return key < end_key_ ? LatentKeyPosition(problem_.args, row_, key) : -1;
  }

  __device__ void LookUp(int position) {
    const SequenceTable& table = problem_.batch.table;
    const unsigned page_size = problem_.cache.page_size;
    slot_ = position % page_size;
    page_ =
        position < problem_.batch.first_key
            ? -1
            : table.pages[seat_ * table.pages_stride + position / page_size];
  }

  __device__ int64_t OffsetOf(int page, int slot) const {
    return page < 0
               ? -1
               : page * problem_.cache.page_stride_bytes + slot * kTokenBytes;
  }

  const Problem& problem_;
  const int row_;
  const int seat_;
  const int end_key_;
  int key_;
  int position_;  // Two tiles on.
  int page_;      // One tile on.
  int slot_;
  int64_t offset_;
};

// Copies kCount panels' worth of the warp's tokens, from `start` bytes into
// each, with eight lanes to a token. Zeros stand in for keys that do not count.
template <int kCount>
__device__ void CopyPanels(const char* cache, int64_t offset, int start,
                           uint32_t to) {
  const int lane = threadIdx.x % kWarpSize;
  const int first_row = threadIdx.x % kGroupThreads / kWarpSize * 16;
#pragma unroll
  for (int i = 0; i < 16; i += 4) {
    const int64_t token = __shfl_sync(kWholeWarp, offset, i + lane / 8);
    const char* from =
        cache + max(token, int64_t{0}) + start + lane % 8 * kChunkBytes;
    const uint32_t row =
        to + TileOffset<64>(first_row + i + lane / 8, lane % 8);
#pragma unroll
    for (int panel = 0; panel < kCount; ++panel) {
      CopyAsync(row + panel * kPanelBytes, from + panel * 128, token >= 0);
    }
  }
}

// Each format's Fill starts to put the warp's keys into a stage. What is left
// to do is CopyAsync's. Bit i of `seen` says whether key i counts.
struct BFloat16Keys {
  static constexpr int kTokenBytes = kWidth * sizeof(BFloat16);

  __device__ static void Fill(const char* cache, int64_t offset,
                              unsigned /*seen*/, Shared& shared, int stage) {
    CopyPanels<kPanels>(cache, offset, 0, SharedAddress(shared.keys[stage]));
  }
};

// Shared memory leaves too little of L1 for threads to have a tile under way,
// so the copy engine brings the codes. Each eight keys land in the rows that
// they will fill, a key to a panel, and the warp widens them there.
class Fp8Keys {
 public:
  static constexpr int kTokenBytes = LatentBytesPerToken(
      kTunedRank, kTunedRopeDim, DType::kBFloat16, Quantization::kFp8);

  __device__ static void Fill(const char* cache, int64_t offset, unsigned seen,
                              Shared& shared, int stage) {
    constexpr int kLatentBytes = LatentRopeOffset(kTunedRank);
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned first_eight = threadIdx.x % kGroupThreads / kWarpSize * 2;
    const uint32_t panels = SharedAddress(shared.keys[stage]);
    const auto rows = [&](unsigned half) {
      return panels + (first_eight + half) * 8 * 128;
    };
    const auto copied = [&](unsigned half) {
      return SharedAddress(&shared.copied[first_eight + half]);
    };
    if (lane < 16) {
      ArriveExpecting(copied(lane / 8), kLatentBytes);
      CopyBulk(Landing(rows(lane / 8), lane % 8),
               cache + max(offset, int64_t{0}), kLatentBytes, copied(lane / 8));
    }
    CopyPanels<1>(cache, offset, kLatentBytes, panels + kLastPanel);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      AwaitPhase(copied(half), /*parity=*/stage);  // Stages alternate.
      Widen(rows(half), seen >> 8 * half);
    }
  }

 private:
  // `rows` is where eight keys' rows start in the first panel. Neighbours are
  // read together, so they take different banks.
  __device__ static uint32_t Landing(uint32_t rows, unsigned key) {
    return rows + key * kPanelBytes + key % 2 * 64;
  }

  // Four lanes share a key.
  __device__ static void Widen(uint32_t rows, unsigned seen) {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned key = lane / 4;
    const uint32_t from = Landing(rows, key);
    const uint4 bits = LoadShared(from + LatentScalesOffset(kTunedRank));
    const uint32_t scales[] = {bits.x, bits.y, bits.z, bits.w};
    uint4 codes[kPanels - 1];
#pragma unroll
    for (int panel = 0; panel < kPanels - 1; ++panel) {
      codes[panel] = LoadShared(from + (4 * panel + lane % 4) * kChunkBytes);
    }
    __syncwarp();
    const uint32_t even = rows + TileOffset<64>(key, lane % 4 * 2);
    const uint32_t odd = even ^ kChunkBytes;
#pragma unroll
    for (int panel = 0; panel < kPanels - 1; ++panel) {
      const Fp8Widener widen(
          (seen >> key & 1) == 0 ? 0 : __uint_as_float(scales[panel / 2]));
      const uint4& own = codes[panel];
      StoreShared(even + panel * kPanelBytes, widen(own.x, own.y));
      StoreShared(odd + panel * kPanelBytes, widen(own.z, own.w));
    }
  }
};

template <typename Keys>
__device__ void RunLoader(const Problem& problem, Shared& shared) {
  const unsigned thread = threadIdx.x % kGroupThreads;
  const auto* cache = static_cast<const char*>(problem.cache.data);
  if (thread < kTileKeys / 8)
    InitBarrier(SharedAddress(&shared.copied[thread]), 8);
  AmongLoaders::Await();
  int stage = 0;
  for (unsigned index = blockIdx.x; index < CountWork(problem);) {
    const Work work(problem, index);
    TokenFinder<Keys::kTokenBytes> finder(problem, work);
    for (int left = work.end_key - work.first_key; left > 0;
         left -= kTileKeys, stage ^= 1) {
      const int64_t offset = finder.offset();
      const unsigned seen = __ballot_sync(kWholeWarp, offset >= 0);
      finder.Advance();
      const bool claims = left <= kTileKeys && thread == 0;
      if (claims) index = atomicAdd(&problem.counts->claimed, 1);

      StageFree::Await(stage);
      Keys::Fill(cache, offset, seen, shared, stage);
      Notes& notes = shared.notes[stage];
      if (thread % kWarpSize == 0) notes.seen[thread / kWarpSize] = seen;
      if (claims) notes.next_work = gridDim.x + index;
      CommitCopies();
      AwaitCopies<0>();
      PublishToWarpgroupMma();
      KeysLoaded::Arrive(stage);
    }
    AmongLoaders::Await();
    index = shared.notes[stage ^ 1].next_work;
  }
  // Every barrier that was begun is completed.
  StageFree::Await(stage);
  StageFree::Await(stage ^ 1);
}

}  // namespace baton::kernels::cuda::latent

#endif  // BATON_KERNELS_CUDA_LATENT_LOADER_CUH_
