// Paged MQA logits. A block keeps the queries of several rows in shared memory.
// Each warp streams keys through a ring of its own and multiplies them with all
// those rows. Warps meet only when the rows change.
//
// A logit is one thread group's sum in a fixed order, so its bits do not depend
// on how the work was divided.
#include <algorithm>

#include "kernels/cuda/indexer/kernels.h"
#include "kernels/cuda/indexer/key_ring.cuh"
#include "kernels/cuda/indexer/logits_plan.cuh"
#include "kernels/cuda/indexer/logits_tile.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kWarpgroup = 4;  // Warps.
constexpr int kPanelAlignment = 1024;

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

  // The queries of whole products.
  __device__ static int Padded(const LogitsItem& item) {
    return CeilDiv(item.rows, kRows) * Tile::kQueries;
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
                                      const LogitsItem& item, uint32_t to) {
    const int bytes = args.shape.dim * (kFp8 ? 1 : 2);
    const unsigned chunk = threadIdx.x % Tile::kChunks;
    for (unsigned q = threadIdx.x / Tile::kChunks; q < Padded(item);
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

  // Copies the weights and waits for this thread's copies. Of every 16 weights,
  // the four that a thread needs become neighbours.
  __device__ static void FinishQueries(const LogitsArgs& args,
                                       const LogitsItem& item, float* to) {
    for (unsigned q = threadIdx.x; q < Padded(item); q += blockDim.x) {
      const int source = Source(args, item, q);
      to[q / 16 * 16 + q % 8 / 2 * 4 + q / 8 % 2 * 2 + q % 2] =
          source < 0 ? 0 : args.slice.weights[source];
    }
    AwaitCopies<0>();
    Tile::PublishQueries();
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

  __device__ static void Score(const LogitsArgs& args, const LogitsItem& item,
                               uint32_t queries, const float* weights,
                               Ring& ring) {
    const int lane = threadIdx.x % kWarpSize;
    const int key = lane / 4 + lane % 2 * 8;
    const int products = CeilDiv(item.rows, kRows);
    float* logits = args.slice.logits + item.row * args.slice.logits_stride;
    int position = Ring::Position(item.first_tile) + key;
    typename Tile::Dots dots = {};
    for (int left = item.tiles; left > 0;
         --left, position += Ring::BlockKeys()) {
      typename Tile::Keys keys;
      const float scale = ring.Take(key, keys);
      const bool stores = lane % 4 < 2 && position < item.length;
      float* to = logits + position;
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

  __device__ static void Run(const LogitsArgs& args, LogitsShare share,
                             std::byte* shared) {
    LogitsItem item;
    if (!share.Next(item)) return;
    const uint32_t queries = SharedAddress(shared);
    auto* weights =
        reinterpret_cast<float*>(shared + args.products * Tile::kQueryBytes);
    FetchQueries(args, item, queries);
    Ring ring(args, item, share,
              shared + args.products * kProductBytes +
                  threadIdx.x / kWarpSize * Ring::kBytes);
    FinishQueries(args, item, weights);
    ring.Fill();  // No sooner, or the queries would wait for all those keys.
    while (true) {
      __syncthreads();
      // The shuffle lets the products keep the address in a uniform register.
      Score(args, item, __shfl_sync(kWholeWarp, queries, 0), weights, ring);
      if (!share.Next(item)) return;
      __syncthreads();
      FetchQueries(args, item, queries);
      FinishQueries(args, item, weights);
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
  plan.Make(args, Kernel::kRows, Kernel::Ring::BlockKeys());
  Kernel::Run(args, LogitsShare(plan, args.slice.rows), shared);
}

template <bool kFp8, int kHeads>
cudaError_t LaunchWith(const Queue& queue, LogitsArgs args) {
  using Kernel = Logits<kFp8, kHeads>;
  // Up to 64 KiB of queries, and as many warps as then fit.
  const int room = queue.max_shared_bytes - int{sizeof(LogitsPlan)};
  args.products = std::min(64 << 10, room / 2) / Kernel::Tile::kQueryBytes;
  args.reads_keys_once =
      args.batch.max_seq_rows <= args.products * Kernel::kRows;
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
