// One warp's index keys on their way from the cache, 16 at a time so that they
// never straddle a page. A trip to a busy memory takes microseconds, so the
// ring never runs dry: it fetches ahead from one item into the next, and reads
// the block table further ahead still.
#ifndef BATON_KERNELS_CUDA_INDEXER_KEY_RING_CUH_
#define BATON_KERNELS_CUDA_INDEXER_KEY_RING_CUH_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/indexer/logits_plan.cuh"
#include "kernels/cuda/indexer/logits_tile.cuh"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cuda {

// Stops the compiler from working `value` out afresh in an inner loop.
__device__ inline uint32_t Kept(uint32_t value) {
  return __shfl_xor_sync(kWholeWarp, value, 0);
}

template <bool kFp8>
class KeyRing {
 public:
  using Tile = LogitsTile<kFp8>;
  // Two keep memory busy. With more, blocks finish further apart.
  static constexpr int kStages = 2;
  static constexpr int kScaleBytes = kFp8 ? Tile::kKeys * sizeof(float) : 0;
  static constexpr int kBytes =
      RoundUp(kStages * (Tile::kKeyBytes + kScaleBytes), 128);

  // The keys in one of the plan's tiles.
  __device__ static int BlockKeys() {
    return blockDim.x / kWarpSize * Tile::kKeys;
  }
  // Of this warp's first key in a tile.
  __device__ static int Position(int tile) {
    return tile * BlockKeys() + threadIdx.x / kWarpSize * Tile::kKeys;
  }

  // Serves `item`, and then those that `rest` has left. `memory` is kBytes of
  // shared memory, aligned to 128.
  __device__ KeyRing(const LogitsArgs& args, const LogitsItem& item,
                     const LogitsShare& rest, std::byte* memory)
      : args_(args),
        scales_(reinterpret_cast<float*>(memory + kStages * Tile::kKeyBytes)),
        item_(item),
        rest_(rest) {
    run_ = LookUp();
    next_ = LookUp();
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned key = lane / Tile::kChunks;
    const unsigned chunk = lane % Tile::kChunks;
    inside_ = chunk * kChunkBytes < KeyBytes();
    from_ = Kept(key * KeyBytes() + (inside_ ? chunk * kChunkBytes : 0));
    to_ = Kept(SharedAddress(memory) +
               Tile::template Offset<Tile::kKeys>(key, chunk));
    keys_ = Kept(SharedAddress(memory) + Tile::LaneKeys());
  }

  // Starts kStages groups of copies.
  __device__ void Fill() {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) Fetch(stage);
  }

  // Waits for the next tile, and starts a group of copies in its place. Returns
  // the scale of `key`. Keys past an item's length are garbage, which reaches
  // only their own logits.
  __device__ float Take(int key, typename Tile::Keys& keys) {
    AwaitCopies<kStages - 1>();
    __syncwarp();
    Tile::LoadKeys(keys, keys_ + stage_ * Tile::kKeyBytes);
    const float scale = kFp8 ? scales_[stage_ * Tile::kKeys + key] : 1;
    __syncwarp();
    Fetch(stage_);
    stage_ = (stage_ + 1) % kStages;
    return scale;
  }

 private:
  // Up to 32 tiles of an item. Lane i knows where the warp's keys of tile i
  // are.
  struct Run {
    int tiles = 0;
    int page = 0;
    int slot = -1;  // Negative if there are none.
  };

  __device__ unsigned KeyBytes() const {
    return args_.shape.dim * (kFp8 ? 1 : 2);
  }

  __device__ Run LookUp() {
    if (item_.tiles == 0 && !rest_.Next(item_)) return {.tiles = kWarpSize};
    const SequenceTable& table = args_.batch.table;
    const unsigned page_size = args_.cache.page_size;
    const int position = Position(item_.first_tile + threadIdx.x % kWarpSize);
    const Run run = {
        .tiles = min(item_.tiles, int{kWarpSize}),
        .page = table.pages[item_.seat * table.pages_stride +
                            min(position, item_.length - 1) / page_size],
        .slot = position < item_.length ? static_cast<int>(position % page_size)
                                        : -1};
    item_.first_tile += run.tiles;
    item_.tiles -= run.tiles;
    return run;
  }

  __device__ void Fetch(unsigned stage) {
    const int page = __shfl_sync(kWholeWarp, run_.page, fetched_);
    const int slot = __shfl_sync(kWholeWarp, run_.slot, fetched_);
    if (slot >= 0)
      Copy(IndexSlotIn(args_.cache, KeyBytes(), page, slot), stage);
    CommitCopies();
    if (++fetched_ == run_.tiles) {
      run_ = next_;
      next_ = LookUp();
      fetched_ = 0;
    }
  }

  __device__ void Copy(const IndexSlot& slot, unsigned stage) const {
    const unsigned lane = threadIdx.x % kWarpSize;
    const std::byte* from = slot.key + from_;
    const uint32_t to = to_ + stage * Tile::kKeyBytes;
    const uint64_t policy = CachePolicy(args_.reads_keys_once);
#pragma unroll
    for (int key = 0; key < Tile::kKeys; key += kWarpSize / Tile::kChunks) {
      CopyAsync(Tile::template Moved<Tile::kKeys>(to, key, 0),
                from + key * KeyBytes(), inside_, policy);
    }
    if (kFp8 && lane < Tile::kKeys / 4) {
      CopyAsync(SharedAddress(scales_ + stage * Tile::kKeys + lane * 4),
                slot.scale + lane * 4, true, policy);
    }
  }

  const LogitsArgs& args_;
  float* scales_;
  // This lane's first chunk of a tile: among the page's keys, in stage 0, and
  // whether the keys are long enough to have it.
  uint32_t from_;
  uint32_t to_;
  bool inside_;
  uint32_t keys_;       // For Tile::LoadKeys, in stage 0.
  unsigned stage_ = 0;  // Of the next tile to take.
  LogitsItem item_;     // What is not yet looked up.
  LogitsShare rest_;
  Run run_;
  Run next_;
  int fetched_ = 0;  // Tiles of `run_`.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_KEY_RING_CUH_
