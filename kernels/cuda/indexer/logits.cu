// Paged MQA logits. A block keeps the queries of several rows in shared memory.
// Each warp streams keys through a ring of its own, 16 at a time so that they
// never straddle a page, and multiplies them with all those rows. Warps meet
// only when the rows change.
//
// A logit is one thread group's sum in a fixed order, so its bits do not depend
// on how the work was divided.
#include <algorithm>

#include "kernels/cuda/indexer/kernels.h"
#include "kernels/cuda/indexer/logits_plan.cuh"
#include "kernels/cuda/indexer/logits_tile.cuh"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kWarpgroup = 4;  // Warps.
constexpr int kPanelAlignment = 1024;

struct LogitsArgs {
  Batch batch;
  IndexerShape shape;
  IndexCache cache;
  IndexSlice slice;
  int products;  // How many tiles of queries shared memory has room for.
};

// One warp's keys on their way from the cache.
template <bool kFp8>
class KeyRing {
 public:
  using Tile = LogitsTile<kFp8>;
  static constexpr int kStages = kFp8 ? 4 : 2;
  static constexpr int kScaleBytes = kFp8 ? Tile::kKeys * sizeof(float) : 0;
  static constexpr int kBytes = kStages * (Tile::kKeyBytes + kScaleBytes);

  __device__ KeyRing(const LogitsArgs& args, const LogitsItem& item,
                     std::byte* memory)
      : args_(args),
        pages_(args.batch.table.pages +
               item.seat * args.batch.table.pages_stride),
        keys_(SharedAddress(memory)),
        scales_(reinterpret_cast<float*>(memory + kStages * Tile::kKeyBytes)),
        first_((item.first_tile * (blockDim.x / kWarpSize) +
                threadIdx.x / kWarpSize) *
               Tile::kKeys),
        end_(min(item.length, (item.first_tile + item.tiles) * Stride())) {}

  // Of the warp's first key in the item's tile `index`.
  __device__ int Position(int index) const { return first_ + index * Stride(); }

  // Starts one group of copies. Tiles are fetched in order.
  __device__ void Fetch(unsigned index) {
    const unsigned lane = threadIdx.x % kWarpSize;
    if (index % kWarpSize == 0) {
      const int position = Position(index + lane);
      if (position < end_) page_ = pages_[position / args_.cache.page_size];
      slot_ = position % args_.cache.page_size;
    }
    if (Position(index) < end_) {
      const int key_bytes = args_.shape.dim * (kFp8 ? 1 : 2);
      const IndexSlot from = IndexSlotIn(args_.cache, key_bytes,
                                         __shfl_sync(kWholeWarp, page_, index),
                                         __shfl_sync(kWholeWarp, slot_, index));
      const unsigned stage = index % kStages;
      const unsigned chunk = lane % Tile::kChunks;
      const bool inside = chunk * kChunkBytes < key_bytes;
#pragma unroll
      for (int i = 0; i < Tile::kKeys; i += kWarpSize / Tile::kChunks) {
        const unsigned key = i + lane / Tile::kChunks;
        CopyAsync(
            keys_ + stage * Tile::kKeyBytes +
                Tile::template Offset<Tile::kKeys>(key, chunk),
            from.key + (key * key_bytes + (inside ? chunk * kChunkBytes : 0)),
            inside);
      }
      if (kFp8 && lane < Tile::kKeys / 4) {
        CopyAsync(SharedAddress(scales_ + stage * Tile::kKeys + lane * 4),
                  from.scale + lane * 4, true);
      }
    }
    CommitCopies();
  }

  // Waits for tile `index` and reuses its stage. Returns the scale of `key`.
  // Keys past the item's end are garbage, which reaches only their own logits.
  __device__ float Take(unsigned index, int key, typename Tile::Keys& keys) {
    const unsigned stage = index % kStages;
    AwaitCopies<kStages - 1>();
    __syncwarp();
    Tile::LoadKeys(keys, keys_ + stage * Tile::kKeyBytes);
    const float scale = kFp8 ? scales_[stage * Tile::kKeys + key] : 1;
    __syncwarp();
    Fetch(index + kStages);
    return scale;
  }

 private:
  __device__ static int Stride() {
    return blockDim.x / kWarpSize * Tile::kKeys;
  }

  const LogitsArgs& args_;
  const int32_t* pages_;
  uint32_t keys_;
  float* scales_;
  int first_;
  int end_;
  // Lane i holds the place of tile i, modulo 32, to save a dependent load.
  int page_ = 0;
  int slot_ = 0;
};

// kHeads is the model's number, padded. Query q of a product is head
// q % kHeads of its row q / kHeads.
template <bool kFp8, int kHeads>
struct Logits {
  using Tile = LogitsTile<kFp8>;
  using Ring = KeyRing<kFp8>;
  static constexpr int kRows = Tile::kQueries / kHeads;  // In a product.
  static constexpr int kProductBytes =
      Tile::kQueryBytes + Tile::kQueries * sizeof(float);

  static constexpr int SharedBytes(int products, int warps) {
    return kPanelAlignment + products * kProductBytes + warps * Ring::kBytes;
  }

  // Of query q in the slice's arrays, or -1 for padding.
  __device__ static int Source(const LogitsArgs& args, const LogitsItem& item,
                               int q) {
    return q / kHeads < item.rows && q % kHeads < args.shape.heads
               ? (item.row + q / kHeads) * args.shape.heads + q % kHeads
               : -1;
  }

  // Starts one group of copies.
  __device__ static void FetchQueries(const LogitsArgs& args,
                                      const LogitsItem& item, int count,
                                      uint32_t to) {
    const int bytes = args.shape.dim * (kFp8 ? 1 : 2);
    const unsigned chunk = threadIdx.x % Tile::kChunks;
    for (unsigned q = threadIdx.x / Tile::kChunks; q < count;
         q += blockDim.x / Tile::kChunks) {
      const int source = Source(args, item, q);
      const bool inside = source >= 0 && chunk * kChunkBytes < bytes;
      CopyAsync(
          to + q / Tile::kQueries * Tile::kQueryBytes +
              Tile::template Offset<Tile::kQueries>(q % Tile::kQueries, chunk),
          static_cast<const std::byte*>(args.slice.queries) +
              (inside ? source * bytes + chunk * kChunkBytes : 0),
          inside);
    }
    CommitCopies();
  }

  // Of every 16 weights, the four that a thread needs become neighbours.
  __device__ static void CopyWeights(const LogitsArgs& args,
                                     const LogitsItem& item, int count,
                                     float* to) {
    for (unsigned q = threadIdx.x; q < count; q += blockDim.x) {
      const int source = Source(args, item, q);
      to[q / 16 * 16 + q % 8 / 2 * 4 + q / 8 % 2 * 2 + q % 2] =
          source < 0 ? 0 : args.slice.weights[source];
    }
  }

  // The logit, before scaling, of key lane / 4 + lane % 2 * 8.
  __device__ static float SumOverHeads(const float* dots,
                                       const float* weights) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kHeads / 16; ++i) {
      const float4 four =
          reinterpret_cast<const float4*>(weights)[4 * i + threadIdx.x % 4];
      const float weight[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        sums[j % 4] = fmaf(fmaxf(dots[8 * i + j], 0), weight[j / 4 * 2 + j % 2],
                           sums[j % 4]);
      }
    }
    const float low = sums[0] + sums[1];
    const float high = sums[2] + sums[3];
    const bool odd = threadIdx.x % 2 == 1;
    const float half =
        (odd ? high : low) + __shfl_xor_sync(kWholeWarp, odd ? low : high, 1);
    return half + __shfl_xor_sync(kWholeWarp, half, 2);
  }

  __device__ static void Run(const LogitsArgs& args, const LogitsItem& item,
                             std::byte* shared) {
    // The shuffle keeps the compiler from working this out for every product.
    const uint32_t queries = __shfl_sync(kWholeWarp, SharedAddress(shared), 0);
    auto* weights =
        reinterpret_cast<float*>(shared + args.products * Tile::kQueryBytes);
    Ring ring(args, item,
              shared + args.products * kProductBytes +
                  threadIdx.x / kWarpSize * Ring::kBytes);
    const int products = CeilDiv(item.rows, kRows);

    __syncthreads();  // The last item's queries are no longer in use.
    FetchQueries(args, item, products * Tile::kQueries, queries);
#pragma unroll 1
    for (int tile = 0; tile < Ring::kStages; ++tile) ring.Fetch(tile);
    CopyWeights(args, item, products * Tile::kQueries, weights);
    AwaitCopies<Ring::kStages>();
    Tile::PublishQueries();
    __syncthreads();

    const int lane = threadIdx.x % kWarpSize;
    const int key = lane / 4 + lane % 2 * 8;
    typename Tile::Dots dots = {};
    for (int tile = 0; tile < item.tiles; ++tile) {
      typename Tile::Keys keys;
      const float scale = ring.Take(tile, key, keys);
      const int position = ring.Position(tile) + key;
      const bool stores = lane % 4 < 2 && position < item.length;
      float* to =
          args.slice.logits + item.row * args.slice.logits_stride + position;
#pragma unroll 1
      for (int product = 0; product < products; ++product) {
        Tile::Multiply(dots, keys, queries + product * Tile::kQueryBytes);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const int row = product * kRows + i;
          const float logit =
              SumOverHeads(&dots[i * kHeads / 2], weights + row * kHeads);
          if (stores && (i == 0 || row < item.rows)) *to = logit * scale;
          to += args.slice.logits_stride;
        }
      }
    }
  }
};

template <bool kFp8, int kHeads>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, 1)
    IndexLogitsKernel(const __grid_constant__ LogitsArgs args) {
  using Kernel = Logits<kFp8, kHeads>;
  __shared__ LogitsPlan plan;
  extern __shared__ std::byte dynamic_shared[];
  std::byte* shared =
      dynamic_shared + -SharedAddress(dynamic_shared) % kPanelAlignment;
  EnterKernel();
  const LogitsGrain grain = {.group_rows = args.products * Kernel::kRows,
                             .product_rows = Kernel::kRows,
                             .tile_keys = static_cast<int>(blockDim.x) /
                                          kWarpSize * Kernel::Tile::kKeys};
  plan.ForEachItem(
      args.batch, args.slice, args.shape.top_k, grain,
      [&](const LogitsItem& item) { Kernel::Run(args, item, shared); });
}

template <bool kFp8, int kHeads>
cudaError_t LaunchWith(const Queue& queue, LogitsArgs args) {
  using Kernel = Logits<kFp8, kHeads>;
  // Up to 64 KiB of queries, and as many warps as then fit.
  const int room = queue.max_shared_bytes - int{sizeof(LogitsPlan)};
  args.products = std::min(64 << 10, room / 2) / Kernel::Tile::kQueryBytes;
  int warps = kMaxWarps;
  while (warps > kWarpgroup &&
         Kernel::SharedBytes(args.products, warps) > room) {
    warps -= kWarpgroup;
  }
  return Launch<IndexLogitsKernel<kFp8, kHeads>>(
      queue,
      {queue.multiprocessors, warps * kWarpSize,
       Kernel::SharedBytes(args.products, warps)},
      args);
}

}  // namespace

cudaError_t LaunchIndexLogits(const Queue& queue, const Batch& batch,
                              const IndexerShape& shape,
                              const IndexCache& cache,
                              const IndexSlice& slice) {
  if (slice.rows == 0) return cudaSuccess;
  const bool fp8 = shape.quantization == Quantization::kFp8;
  const auto launch =
      shape.heads > 32 ? (fp8 ? LaunchWith<true, 64> : LaunchWith<false, 64>)
                       : (fp8 ? LaunchWith<true, 32> : LaunchWith<false, 32>);
  return launch(queue, {batch, shape, cache, slice});
}

}  // namespace baton::kernels::cuda
