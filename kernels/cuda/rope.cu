// Per-head norm, rotation and the cache write. A thread takes two chunks of a
// head: partners in the rotation, or else two that are not rotated.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/kv_codec.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;
static_assert(kFp4Group == 2 * kChunk);

// Rounds a head's elements as an unquantised cache would, and deals them out
// again so that each thread has one group.
__device__ void Regroup(const Floats& low, int low_col, const Floats& high,
                        int high_col, unsigned lanes,
                        float (&group)[kFp4Group]) {
  __shared__ alignas(kChunkBytes) BFloat16 heads[kThreads * kFp4Group];
  BFloat16* head = heads + threadIdx.x / lanes * lanes * kFp4Group;
  StoreChunk(head + low_col, low);
  StoreChunk(head + high_col, high);
  __syncwarp();
#pragma unroll
  for (int first = 0; first < kFp4Group; first += kChunk) {
    const Floats chunk = LoadChunk(heads + threadIdx.x * kFp4Group + first);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) group[first + i] = chunk.at[i];
  }
}

template <Quantization kFormat>
__device__ void StoreGroup(const float (&group)[kFp4Group], unsigned number,
                           float scale, const StoredVector& to) {
  constexpr int kBytes =
      BytesOfVector(kFp4Group, DType::kBFloat16, kFormat).elements;
  struct alignas(kBytes) Codes {
    uint8_t at[kBytes];
  } codes;
  const uint8_t group_scale =
      EncodeGroup(kFormat, group, kFp4Group, scale, codes.at);
  reinterpret_cast<Codes*>(to.elements)[number] = codes;
  if (kFormat == Quantization::kNvFp4) to.group_scales[number] = group_scale;
  if (number == 0) *to.scale = scale;
}

// Those of a row that threads work on.
__host__ __device__ int HeadsOf(const RopeArgs& args, const KvCache& cache) {
  return args.q_heads +
         (args.projected == Projected::kNothing ? 0 : cache.vectors());
}

template <Quantization kFormat>
__global__ void RopeAndStoreKernel(Batch batch, RopeArgs args, KvCache cache) {
  ReleaseNextKernel();
  const unsigned lanes = cache.head_dim / 2 / kChunk;
  const unsigned heads = HeadsOf(args, cache);
  const auto thread = static_cast<unsigned>(GlobalThread());
  const int col = thread % lanes * kChunk;
  const int head = thread / lanes % heads;
  const int row = thread / lanes / heads;
  const bool is_query = head < args.q_heads;
  const bool is_value = head >= args.q_heads + cache.kv_heads;
  const int half = args.rotary_dim / 2;
  const bool turns = col < half;
  const bool spans = args.pairs_span_head;
  const int low_col = turns || spans ? col : half + col;
  const int high_col = col + (turns && !spans ? half : cache.head_dim / 2);
  const int source = is_value && args.projected == Projected::kKeys
                         ? head - cache.kv_heads
                         : head;

  const float* norm = is_value ? nullptr : is_query ? args.q_norm : args.k_norm;
  Floats low_weights;
  Floats high_weights;
  if (norm != nullptr) {
    low_weights = LoadChunk(norm + low_col);
    high_weights = LoadChunk(norm + high_col);
  }
  AwaitEarlierKernels();

  // Threads with nothing to store stay for the reductions.
  const int safe_row = min(row, batch.num_rows - 1);
  const int seat = batch.row_seats[safe_row];
  const int position = batch.row_positions[safe_row];
  BFloat16* target = RowOf(args.qkv, safe_row) + source * cache.head_dim;
  Floats low = LoadChunk(target + low_col);
  Floats high = LoadChunk(target + high_col);
  const bool stores =
      row == safe_row &&
      (is_query ? seat >= 0
                : WritesCache(batch, row) && cache.dealt.Owns(position));
  StoredVector stored;
  if (stores && !is_query) {
    const int slot = cache.dealt.OwnSlots(position);
    stored = VectorInPage(
        cache, BytesOfVector(cache.head_dim, DType::kBFloat16, kFormat),
        PageOf(cache, batch.table, seat, slot), head - args.q_heads,
        slot % cache.page_size);
    target = reinterpret_cast<BFloat16*>(stored.elements);
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    squares = fmaf(high.at[i], high.at[i], fmaf(low.at[i], low.at[i], squares));
  }
  squares = ReduceLanes(squares, Sum{}, lanes);

  if (norm != nullptr) {
    const float scale = rsqrtf(squares / cache.head_dim + args.norm_eps);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      low.at[i] = low.at[i] * scale * low_weights.at[i];
      high.at[i] = high.at[i] * scale * high_weights.at[i];
    }
  } else if (is_value && args.norm_values) {
    const float scale = rsqrtf(squares / cache.head_dim + args.norm_eps);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      low.at[i] *= scale;
      high.at[i] *= scale;
    }
  }
  if (turns && !is_value) {
    const float* rotation =
        args.rotations + int64_t{position} * args.rotary_dim;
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

  if constexpr (kFormat != Quantization::kNone) {
    float group[kFp4Group];
    Regroup(low, low_col, high, high_col, lanes, group);
    const uint32_t largest =
        ReduceLanes(LargestBits(group, kFp4Group), Max{}, lanes);
    if (stores && !is_query) {
      StoreGroup<kFormat>(group, thread % lanes, VectorScale(kFormat, largest),
                          stored);
      return;
    }
  }
  if (!stores) return;
  StoreChunk(target + low_col, low);
  StoreChunk(target + high_col, high);
}

}  // namespace

cudaError_t LaunchRopeAndStore(const Queue& queue, const Batch& batch,
                               const RopeArgs& args, const KvCache& cache) {
  RopeArgs resolved = args;
  if (args.rotary_dim == 0) resolved.rotary_dim = cache.head_dim;
  const int64_t threads = int64_t{batch.num_rows} * HeadsOf(args, cache) *
                          (cache.head_dim / 2 / kChunk);
  const Grid grid = {CeilDiv(threads, kThreads), kThreads};
  switch (cache.quantization) {
    case Quantization::kFp8:
      return Launch<RopeAndStoreKernel<Quantization::kFp8>>(queue, grid, batch,
                                                            resolved, cache);
    case Quantization::kNvFp4:
      return Launch<RopeAndStoreKernel<Quantization::kNvFp4>>(
          queue, grid, batch, resolved, cache);
    case Quantization::kNone:
      break;
  }
  return Launch<RopeAndStoreKernel<Quantization::kNone>>(queue, grid, batch,
                                                         resolved, cache);
}

}  // namespace baton::kernels::cuda
