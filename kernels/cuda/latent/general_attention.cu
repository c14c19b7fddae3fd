// Latent attention for any size and card. A block takes one head of one row.
// Its warps take the row's keys in turn, and their results are folded in order.
#include <numbers>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/latent/chunks.cuh"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/latent_format.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kWarps = kMaxLatentRank / 2 / kWarpSize;
constexpr int kWarpCols = kWarpSize * kChunk;
constexpr int kLatentChunks = kMaxLatentRank / kWarpCols;
static_assert(kMaxLatentRopeDim <= kWarpCols);

// A lane's share of a query or a token, with zeros past the end of each part.
struct Share {
  Floats latent[kLatentChunks] = {};
  Floats rope = {};
};

__device__ Share LoadShare(const void* from, int rank, int rope_dim, bool fp8) {
  const auto* bytes = static_cast<const std::byte*>(from);
  const int lane_col = threadIdx.x % kWarpSize * kChunk;
  Share share;
#pragma unroll
  for (int i = 0; i < kLatentChunks; ++i) {
    const int col = i * kWarpCols + lane_col;
    if (col >= rank) continue;
    if (fp8) {
      const auto* scales =
          reinterpret_cast<const float*>(bytes + LatentScalesOffset(rank));
      const uint2 narrow = *reinterpret_cast<const uint2*>(bytes + col);
      const uint4 wide =
          Fp8Widener(scales[col / kLatentScaleGroup])(narrow.x, narrow.y);
      share.latent[i] = LoadChunk(reinterpret_cast<const BFloat16*>(&wide));
    } else {
      share.latent[i] = LoadChunk(static_cast<const BFloat16*>(from) + col);
    }
  }
  if (lane_col < rope_dim) {
    bytes += fp8 ? LatentRopeOffset(rank) : 2 * rank;
    share.rope = LoadChunk(reinterpret_cast<const BFloat16*>(bytes) + lane_col);
  }
  return share;
}

__device__ float Dot(const Share& a, const Share& b) {
  float sum = 0;
#pragma unroll
  for (int j = 0; j < kChunk; ++j) {
    sum = fmaf(a.rope.at[j], b.rope.at[j], sum);
#pragma unroll
    for (int i = 0; i < kLatentChunks; ++i) {
      sum = fmaf(a.latent[i].at[j], b.latent[i].at[j], sum);
    }
  }
  return ReduceLanes(sum, Sum{});
}

__global__ void __launch_bounds__(kWarps* kWarpSize)
    GeneralLatentAttentionKernel(Batch batch, LatentAttendArgs args,
                                 LatentCache cache) {
  __shared__ float warp_values[kWarps][kMaxLatentRank];
  __shared__ float2 warp_totals[kWarps];
  EnterKernel();
  const unsigned heads = args.out.cols / cache.rank;
  const int row = blockIdx.x / heads;
  const int head = blockIdx.x % heads;
  const int warp = threadIdx.x / kWarpSize;
  const int seat = batch.row_seats[row];
  if (seat < 0) return;

  const Share query =
      LoadShare(RowOf(args.q, row) + head * (cache.rank + cache.rope_dim),
                cache.rank, cache.rope_dim, /*fp8=*/false);
  const float scale_log2 = args.scale * std::numbers::log2e_v<float>;
  const int count = CountLatentKeys(batch, args, cache, row);
  SoftmaxTotals totals;
  float values[kLatentChunks * kChunk] = {};
  for (int key = warp; key < count; key += kWarps) {
    const int position = LatentKeyPosition(args, row, key);
    if (position < batch.first_key) continue;
    const Share token =
        LoadShare(LatentTokenAt(cache, batch.table, seat, position), cache.rank,
                  cache.rope_dim, cache.quantization == Quantization::kFp8);
    const Fold fold(totals, {Dot(query, token) * scale_log2, 1});
#pragma unroll
    for (int i = 0; i < kLatentChunks * kChunk; ++i) {
      values[i] = fold(values[i], token.latent[i / kChunk].at[i % kChunk]);
    }
  }
#pragma unroll
  for (int i = 0; i < kLatentChunks * kChunk; ++i) {
    warp_values[warp][i / kChunk * kWarpCols +
                      threadIdx.x % kWarpSize * kChunk + i % kChunk] =
        values[i];
  }
  if (threadIdx.x % kWarpSize == 0) {
    warp_totals[warp] = {totals.largest, totals.sum};
  }
  __syncthreads();

  const int col = 2 * threadIdx.x;
  if (col >= cache.rank) return;
  totals = {};
  float2 pair = {};
  for (int i = 0; i < kWarps; ++i) {
    const Fold fold(totals, {warp_totals[i].x, warp_totals[i].y});
    pair = {fold(pair.x, warp_values[i][col]),
            fold(pair.y, warp_values[i][col + 1])};
  }
  *reinterpret_cast<uint32_t*>(RowOf(args.out, row) + head * cache.rank + col) =
      Normalize(pair.x, pair.y, totals);
  if (col == 0) StoreLogSum(args.log_sums, row, head, totals);
}

}  // namespace

cudaError_t LaunchGeneralLatentAttention(const Queue& queue, const Batch& batch,
                                         const LatentAttendArgs& args,
                                         const LatentCache& cache) {
  const int64_t blocks = int64_t{batch.num_rows} * (args.out.cols / cache.rank);
  return Launch<GeneralLatentAttentionKernel>(
      queue, {blocks, kWarps * kWarpSize}, batch, args, cache);
}

}  // namespace baton::kernels::cuda
