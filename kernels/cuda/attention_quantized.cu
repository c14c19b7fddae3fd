// Dense attention over a quantised cache.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_kernel.cuh"
#include "kernels/cuda/attention_warp.cuh"
#include "kernels/cuda/kv_tile.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kStages = 2;

// A loader for AttendToItems. Each warp copies its run as stored, two tiles
// ahead, and widens it into the one tile of bfloat16 that the block multiplies.
template <typename Tile, Quantization kFormat>
class WideningLoader {
  using Stored = StoredTile<Tile::kDim, Tile::kKeys, kFormat>;

 public:
  static constexpr int Bytes(int /*stages*/) {
    return Tile::kStageBytes + kStages * 2 * Stored::kBytes;
  }

  __device__ WideningLoader(const AttentionArgs& args,
                            const AttentionItem& item, int kv_head, int part,
                            char* memory, int /*stages*/)
      : cache_(args.cache),
        kv_head_(kv_head),
        part_(part),
        memory_(memory),
        keys_left_(item.end_key - item.first_key),
        finder_(args, item.seat,
                {FirstKeyOf(args, item, item.first_query), item.end_key},
                (item.first_key + FirstRow()) / kRunKeys) {
    Refill();
    Refill();
  }

  // All warps are past the last tile's scores: they have met in AwaitValues.
  __device__ uint32_t AwaitKeys() {
    AwaitCopies<1>();
    __syncwarp();
    Widen(0);
    return Publish(0);
  }

  // And past its values: they have met in AwaitKeys.
  __device__ void WhileScoring() {
    Widen(1);
    __syncwarp();
    Refill();
  }

  __device__ uint32_t AwaitValues() { return Publish(1); }

 private:
  static constexpr int kRuns = Tile::kKeys / kRunKeys;

  __device__ static int FirstRow() {
    return threadIdx.x / kWarpSize % kRuns * kRunKeys;
  }

  // With two warps to a run, one takes the keys and the other the values.
  __device__ static bool Takes(int is_value) {
    return kRuns * kWarpSize == Tile::kThreads ||
           threadIdx.x / kWarpSize / kRuns == is_value;
  }

  __device__ Stored Current(int is_value) const {
    return Stored(memory_ + Tile::kStageBytes +
                  (2 * stage_ + is_value) * Stored::kBytes);
  }

  __device__ void Refill() {
    if (keys_left_ > 0) {
      const Run run = finder_.At(0);
#pragma unroll
      for (int is_value = 0; is_value < 2; ++is_value) {
        if (!Takes(is_value)) continue;
        Current(is_value).Copy(
            cache_, run, kv_head_ + is_value * cache_.kv_heads, FirstRow());
      }
      finder_.Advance(1);
      keys_left_ -= Tile::kKeys;
    }
    CommitCopies();
    stage_ ^= 1;
  }

  __device__ void Widen(int is_value) const {
    if (!Takes(is_value)) return;
    if (is_value != 0) return WidenPart(1, part_, 0);
#pragma unroll 1
    for (int part = 0; part < Tile::kParts; ++part) WidenPart(0, part, part);
  }

  // A lane takes half of that part of a row.
  __device__ void WidenPart(int is_value, int part, int to_part) const {
    constexpr int kChunks = Stored::kChunksPerRow / Tile::kParts / 2;
    constexpr int kPairs = kPacking<kFormat>;  // In a word.
    const Stored from = Current(is_value);
    const int row = FirstRow() + threadIdx.x % kRunKeys;
    const int half = threadIdx.x % kWarpSize / kRunKeys;
    const int first = (2 * part + half) * kChunks;
    const int to = (2 * to_part + half) * kChunks;
    const uint32_t row_factors = from.RowFactors(row, row);
    uint4 chunks[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      chunks[i] = *reinterpret_cast<const uint4*>(from.Chunk(row, first + i));
    }
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const uint32_t words[] = {chunks[i].x, chunks[i].y, chunks[i].z,
                                chunks[i].w};
      uint32_t pairs[4 * kPairs];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        WidenInOrder<kFormat>(
            words[j],
            from.GroupFactors(row_factors, row, row, 2 * (first + i) + j / 2),
            &pairs[j * kPairs]);
      }
#pragma unroll
      for (int j = 0; j < kPairs; ++j) {
        *reinterpret_cast<uint4*>(
            memory_ + is_value * Tile::kKeyBytes +
            TileOffset<Tile::kKeys>(row, (to + i) * kPairs + j)) = {
            pairs[4 * j], pairs[4 * j + 1], pairs[4 * j + 2], pairs[4 * j + 3]};
      }
    }
  }

  __device__ uint32_t Publish(int is_value) const {
    Tile::PublishCopies();
    __syncthreads();
    return SharedAddress(memory_) + is_value * Tile::kKeyBytes;
  }

  const KvCache& cache_;
  const int kv_head_;
  const int part_;
  char* const memory_;
  int keys_left_;
  int stage_ = 0;
  RunFinder<ConsecutiveRuns, kRuns> finder_;
};

template <typename Tile>
__device__ void AttendToItemsByWarp(const AttentionArgs& args, char* shared) {
  // The shuffle tells the compiler that the whole warp has one value.
  const unsigned warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  const unsigned kv_heads = args.cache.kv_heads;
  const unsigned count = args.plan.counts->items * kv_heads;
  for (unsigned work = warp * gridDim.x + blockIdx.x; work < count;) {
    const AttentionItem item = args.plan.items[work / kv_heads];
    AttendByWarp<Tile>(args, item, work % kv_heads,
                       ConsecutiveRuns{args.first_key, item.end_key},
                       shared + warp * Tile::kSharedBytes);
    if (threadIdx.x % kWarpSize == 0) {
      work = ClaimWork(args.plan, count, kItemWarps * gridDim.x);
    }
    work = __shfl_sync(kWholeWarp, work, 0);
  }
}

template <typename Tile, Quantization kFormat>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    QuantizedAttentionKernel(const __grid_constant__ AttentionArgs args) {
  extern __shared__ __align__(1024) char attention_tiles[];
  using Loader = WideningLoader<Tile, kFormat>;
  EnterKernel();
  if constexpr (OffersWarps(Tile::kDim, kFormat)) {
    using Narrow = WarpTile<Tile::kDim, kFormat>;
    static_assert(kItemWarps * Narrow::kSharedBytes <=
                  SharedBytes<Tile, Loader>(kStages));
    if (args.plan.counts->by_warp) {
      AttendToItemsByWarp<Narrow>(args, attention_tiles);
      return;
    }
  }
  AttendToItems<Tile, Loader>(args, attention_tiles, kStages);
}

template <int kHeadDim, Quantization kFormat>
cudaError_t LaunchWidening(const Queue& queue, const AttentionArgs& args,
                           int64_t blocks) {
  using Tile = AttentionTile<kHeadDim>;
  static_assert(SharedBytes<Tile, WideningLoader<Tile, kFormat>>(kStages) <=
                kWideHeadSharedBytes);
  return Launch<QuantizedAttentionKernel<Tile, kFormat>>(
      queue,
      {blocks, Tile::kThreads,
       SharedBytes<Tile, WideningLoader<Tile, kFormat>>(kStages)},
      args);
}

template <Quantization kFormat>
AttentionLauncher WideningLauncher(int head_dim) {
  if (head_dim == 64) return LaunchWidening<64, kFormat>;
  if (head_dim == 128) return LaunchWidening<128, kFormat>;
  return LaunchWidening<256, kFormat>;
}

}  // namespace

AttentionLauncher QuantizedAttention(const KvCache& cache) {
  if (cache.head_dim == 512) return LaunchWidening<512, Quantization::kFp8>;
  return cache.quantization == Quantization::kFp8
             ? WideningLauncher<Quantization::kFp8>(cache.head_dim)
             : WideningLauncher<Quantization::kNvFp4>(cache.head_dim);
}

}  // namespace baton::kernels::cuda
