// Per-head norm, rotation and the cache write. A thread takes one chunk from
// the first half of a head and its partner from the second.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/kv_cache.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

__global__ void RopeAndStoreKernel(Batch batch, RopeArgs args, KvCache cache) {
  ReleaseNextKernel();
  const int half = cache.head_dim / 2;
  const unsigned lanes = half / kChunk;
  const unsigned heads = args.q_heads + 2 * cache.kv_heads;
  const auto thread = static_cast<unsigned>(GlobalThread());
  const int col = thread % lanes * kChunk;
  const int head = thread / lanes % heads;
  const int row = thread / lanes / heads;
  const bool is_query = head < args.q_heads;
  const bool is_value = head >= args.q_heads + cache.kv_heads;

  const float* norm = is_value ? nullptr : is_query ? args.q_norm : args.k_norm;
  Floats low_weights;
  Floats high_weights;
  if (norm != nullptr) {
    low_weights = LoadChunk(norm + col);
    high_weights = LoadChunk(norm + half + col);
  }
  AwaitEarlierKernels();

  // Threads past the last row stay for the reduction.
  const int safe_row = min(row, batch.num_rows - 1);
  const int seat = batch.row_seats[safe_row];
  const int position = batch.row_positions[safe_row];
  BFloat16* target = RowOf(args.qkv, safe_row) + head * cache.head_dim;
  Floats low = LoadChunk(target + col);
  Floats high = LoadChunk(target + half + col);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    squares = fmaf(high.at[i], high.at[i], fmaf(low.at[i], low.at[i], squares));
  }
  squares = ReduceLanes(squares, Sum{}, lanes);
  if (row != safe_row || seat < 0) return;

  if (!is_query) {
    if (!WritesCache(batch, row)) return;
    const int kv_head = (head - args.q_heads) % cache.kv_heads;
    target = KeyAt(cache, batch.table, seat, kv_head, position) +
             (is_value ? KeyToValue(cache) : 0);
  }
  if (norm != nullptr) {
    const float scale = rsqrtf(squares / cache.head_dim + args.norm_eps);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      low.at[i] = low.at[i] * scale * low_weights.at[i];
      high.at[i] = high.at[i] * scale * high_weights.at[i];
    }
  }
  if (!is_value) {
    const float* rotation = args.rotations + int64_t{position} * cache.head_dim;
    const Floats cos = LoadChunk(rotation + col);
    const Floats sin = LoadChunk(rotation + half + col);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const float a = low.at[i];
      const float b = high.at[i];
      low.at[i] = fmaf(a, cos.at[i], -b * sin.at[i]);
      high.at[i] = fmaf(b, cos.at[i], a * sin.at[i]);
    }
  }
  StoreChunk(target + col, low);
  StoreChunk(target + half + col, high);
}

}  // namespace

cudaError_t LaunchRopeAndStore(const Queue& queue, const Batch& batch,
                               const RopeArgs& args, const KvCache& cache) {
  const int64_t threads = int64_t{batch.num_rows} *
                          (args.q_heads + 2 * cache.kv_heads) *
                          (cache.head_dim / 2 / kChunk);
  return Launch<RopeAndStoreKernel>(queue, ThreadForEach(threads), batch, args,
                                    cache);
}

}  // namespace baton::kernels::cuda
