// The warpgroup that claims work and gathers tokens into the stages, as
// bfloat16. Each warp takes 16 keys of a tile.
#ifndef BATON_KERNELS_CUDA_LATENT_LOADER_CUH_
#define BATON_KERNELS_CUDA_LATENT_LOADER_CUH_

#include <cstdint>

#include "kernels/cuda/latent/chunks.cuh"
#include "kernels/cuda/latent/pipeline.cuh"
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

  // Moves to the next tile, and starts to bring its token into L2.
  __device__ void Advance() {
    offset_ = OffsetOf(page_, slot_);
    LookUp(position_);
    position_ = NextPosition();
#ifndef NO_PREFETCH
    if (offset_ >= 0 && threadIdx.x % kWarpSize < 16) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                       static_cast<const char*>(problem_.cache.data) + offset_),
                   "n"(kTokenBytes));
    }
#endif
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

class BFloat16Tile {
 public:
  static constexpr int kTokenBytes = kWidth * sizeof(BFloat16);

  __device__ BFloat16Tile(const char* cache, int64_t offset)
      : cache_(cache), offset_(offset) {}

  __device__ void Deliver(uint32_t stage) const {
    CopyPanels<kPanels>(cache_, offset_, 0, stage);
  }

 private:
  const char* cache_;
  int64_t offset_;
};

// Waits in registers for its stage. Four lanes share a token, and each lane has
// a part of two tokens.
class Fp8Tile {
 public:
  static constexpr int kTokenBytes = LatentBytesPerToken(
      kTunedRank, kTunedRopeDim, DType::kBFloat16, Quantization::kFp8);

  __device__ Fp8Tile(const char* cache, int64_t offset)
      : cache_(cache), offset_(offset) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t token = __shfl_sync(kWholeWarp, offset, 8 * i + lane / 4);
      const char* from = cache + max(token, int64_t{0});
      const auto* scales =
          reinterpret_cast<const float*>(from + LatentScalesOffset(kTunedRank));
      scales_[i] = token < 0 ? 0 : scales[lane % 4];
#pragma unroll
      for (int panel = 0; panel < kPanels - 1; ++panel) {
        bytes_[i][panel] =
            reinterpret_cast<const uint4*>(from)[4 * panel + lane % 4];
      }
    }
  }

  __device__ void Deliver(uint32_t stage) const {
    CopyPanels<1>(cache_, offset_, LatentRopeOffset(kTunedRank),
                  stage + kLastPanel);
    const int lane = threadIdx.x % kWarpSize;
    const int row = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane / 4;
    const uint32_t even = stage + TileOffset<64>(row, lane % 4 * 2);
    const uint32_t odd = even ^ kChunkBytes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int panel = 0; panel < kPanels - 1; ++panel) {
        const Fp8Widener widen(
            __shfl_sync(kWholeWarp, scales_[i], panel / 2, /*width=*/4));
        const uint4& bytes = bytes_[i][panel];
        const int place = panel * kPanelBytes + i * 8 * 128;
        StoreShared(even + place, widen(bytes.x, bytes.y));
        StoreShared(odd + place, widen(bytes.z, bytes.w));
      }
    }
  }

 private:
  __device__ static void StoreShared(uint32_t to, uint4 chunk) {
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to),
                 "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w));
  }

  const char* cache_;
  int64_t offset_;
  uint4 bytes_[2][kPanels - 1];
  float scales_[2];  // The lane % 4-th of each token.
};

template <typename Tile>
__device__ void RunLoader(const Problem& problem, Shared& shared) {
  const unsigned thread = threadIdx.x % kGroupThreads;
  const auto* cache = static_cast<const char*>(problem.cache.data);
  int stage = 0;
  for (unsigned index = blockIdx.x; index < CountWork(problem);) {
    const Work work(problem, index);
    TokenFinder<Tile::kTokenBytes> finder(problem, work);
    for (int left = work.end_key - work.first_key; left > 0;
         left -= kTileKeys, stage ^= 1) {
      const unsigned seen = __ballot_sync(kWholeWarp, finder.offset() >= 0);
      const Tile tile(cache, finder.offset());
      finder.Advance();
      const bool claims = left <= kTileKeys && thread == 0;
      if (claims) index = atomicAdd(&problem.counts->claimed, 1);

      StageFree::Await(stage);
      tile.Deliver(SharedAddress(shared.keys[stage]));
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
