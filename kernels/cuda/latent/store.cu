// The norm, the rotations and the cache write of latent attention.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/latent/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/fp8.h"
#include "kernels/latent_format.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kLaneChunks = kMaxLatentRank / kChunk / kWarpSize;

__device__ void RotatePair(const LatentRope& rope, int rope_dim, int position,
                           int pair, const BFloat16* from, BFloat16* to) {
  const float* rotation = rope.rotations + int64_t{position} * rope_dim + pair;
  const float cos = rotation[0];
  const float sin = rotation[rope_dim / 2];
  const auto [first, second] = PairOf(rope, rope_dim, pair);
  const float x = __uint_as_float(from[first] << 16);
  const float y = __uint_as_float(from[second] << 16);
  to[first] = ToBFloat16(fmaf(x, cos, -y * sin));
  to[second] = ToBFloat16(fmaf(y, cos, x * sin));
}

// The whole warp calls it. Past the rank, `values` are zeros.
__device__ void StoreFp8(const Floats& values, int col, int rank,
                         std::byte* token) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : values.at) {
    largest = max(largest, MagnitudeBits(value));
  }
  const float scale =
      LatentScale(ReduceLanes(largest, Max{}, kLatentScaleGroup / kChunk));
  if (col % kLatentScaleGroup == 0) {
    auto* scales = reinterpret_cast<float*>(token + LatentScalesOffset(rank));
    scales[col / kLatentScaleGroup] = col < rank ? scale : 0;
  }
  const float inverse = __frcp_rn(scale);
  uint64_t bytes = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    bytes |= uint64_t{FloatToFp8(values.at[i] * inverse)} << 8 * i;
  }
  if (col < LatentScalesOffset(rank)) {
    *reinterpret_cast<uint64_t*>(token + col) = bytes;
  }
}

// A warp takes a row.
__global__ void StoreLatentsKernel(Batch batch, LatentStoreArgs args,
                                   LatentCache cache) {
  EnterKernel();
  const int row = GlobalThread() / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (row >= batch.num_rows || !WritesCache(batch, row)) return;
  const int position = batch.row_positions[row];
  if (!cache.dealt.Owns(position)) return;
  std::byte* token = LatentTokenAt(cache, batch.table, batch.row_seats[row],
                                   cache.dealt.OwnSlots(position));
  const BFloat16* from = RowOf(args.latents, row);

  Floats values[kLaneChunks] = {};
  Floats weights[kLaneChunks] = {};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLaneChunks; ++i) {
    const int col = (i * kWarpSize + lane) * kChunk;
    if (col >= cache.rank) continue;
    values[i] = LoadChunk(from + col);
    weights[i] = LoadChunk(args.norm + col);
#pragma unroll
    for (const float value : values[i].at) {
      squares = fmaf(value, value, squares);
    }
  }
  const float scale =
      rsqrtf(ReduceLanes(squares, Sum{}) / cache.rank + args.norm_eps);

  const bool fp8 = cache.quantization == Quantization::kFp8;
#pragma unroll
  for (int i = 0; i < kLaneChunks; ++i) {
    const int col = (i * kWarpSize + lane) * kChunk;
#pragma unroll
    for (int j = 0; j < kChunk; ++j) {
      values[i].at[j] = values[i].at[j] * scale * weights[i].at[j];
    }
    if (fp8) {
      StoreFp8(values[i], col, cache.rank, token);
    } else if (col < cache.rank) {
      StoreChunk(reinterpret_cast<BFloat16*>(token) + col, values[i]);
    }
  }
  auto* key = reinterpret_cast<BFloat16*>(
      token + (fp8 ? LatentRopeOffset(cache.rank) : 2 * cache.rank));
  for (int pair = lane; pair < cache.rope_dim / 2; pair += kWarpSize) {
    RotatePair(args.rope, cache.rope_dim, position, pair, from + cache.rank,
               key);
  }
}

// A warp takes a head.
__global__ void RotateQueriesKernel(Batch batch, LatentShape shape, Rows q,
                                    LatentRope rope, Rows out) {
  EnterKernel();
  const auto warp = static_cast<unsigned>(GlobalThread() / kWarpSize);
  const int row = warp / shape.heads;
  const int head = warp % shape.heads;
  if (row >= batch.num_rows || batch.row_seats[row] < 0) return;
  const BFloat16* from =
      RowOf(q, row) + head * (shape.nope_dim + shape.rope_dim) + shape.nope_dim;
  BFloat16* to =
      RowOf(out, row) + head * (shape.rank + shape.rope_dim) + shape.rank;
  for (int pair = threadIdx.x % kWarpSize; pair < shape.rope_dim / 2;
       pair += kWarpSize) {
    RotatePair(rope, shape.rope_dim, batch.row_positions[row], pair, from, to);
  }
}

}  // namespace

cudaError_t LaunchStoreLatents(const Queue& queue, const Batch& batch,
                               const LatentStoreArgs& args,
                               const LatentCache& cache) {
  return Launch<StoreLatentsKernel>(
      queue, ThreadForEach(int64_t{batch.num_rows} * kWarpSize), batch, args,
      cache);
}

cudaError_t LaunchRotateLatentQueries(const Queue& queue, const Batch& batch,
                                      const LatentShape& shape, Rows q,
                                      const LatentRope& rope, Rows out) {
  return Launch<RotateQueriesKernel>(
      queue, ThreadForEach(int64_t{batch.num_rows} * shape.heads * kWarpSize),
      batch, shape, q, rope, out);
}

}  // namespace baton::kernels::cuda
