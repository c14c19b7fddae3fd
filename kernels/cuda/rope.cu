// Per-head norm, rotation and the cache write.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/rope.cuh"
#include "kernels/kv_codec.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 128;
static_assert(kFp4Group == 2 * kChunk);

// Rounds a head's elements as an unquantised cache would, and deals them out
// again so that each thread has one group.
__device__ void Regroup(const HeadRope& rope, unsigned lanes,
                        float (&group)[kFp4Group]) {
  __shared__ alignas(kChunkBytes) BFloat16 heads[kThreads * kFp4Group];
  rope.Store(heads + threadIdx.x / lanes * lanes * kFp4Group);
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

// A thread takes up to kHeads of a row's queries, or keys, or values.
template <int kHeads>
class HeadGroups {
 public:
  __host__ __device__ HeadGroups(const RopeArgs& args, const KvCache& cache)
      : q_heads_(args.q_heads),
        kv_heads_(cache.kv_heads),
        of_queries_(CeilDiv(q_heads_, kHeads)),
        of_keys_(CeilDiv(kv_heads_, kHeads)),
        kinds_(args.projected == Projected::kNothing ? 0
               : cache.keys_only                     ? 1
                                                     : 2) {}

  __host__ __device__ unsigned count() const {
    return of_queries_ + kinds_ * of_keys_;
  }

  // The group's first head, and the end of its kind.
  __device__ int2 HeadsOf(int group) const {
    if (group < of_queries_) return {group * kHeads, q_heads_};
    group -= of_queries_;
    const int values = group < of_keys_ ? 0 : 1;
    const int first = q_heads_ + values * kv_heads_;
    return {first + (group - values * of_keys_) * kHeads, first + kv_heads_};
  }

 private:
  const int q_heads_;
  const int kv_heads_;
  const int of_queries_;
  const int of_keys_;
  const int kinds_;
};

template <Quantization kFormat, int kHeads>
__global__ void __launch_bounds__(kThreads, 6)
    RopeAndStoreKernel(Batch batch, const __grid_constant__ RopeArgs args,
                       KvCache cache) {
  static_assert(kHeads == 1 || kFormat == Quantization::kNone);
  ReleaseNextKernel();
  const unsigned lanes = LanesOfHead(cache.head_dim);
  const HeadGroups<kHeads> groups(args, cache);
  const auto thread = static_cast<unsigned>(GlobalThread());
  const auto [head, end] = groups.HeadsOf(thread / lanes % groups.count());
  const int row = thread / lanes / groups.count();
  const bool is_query = head < args.q_heads;
  HeadRope rope(args, cache.kv_heads, cache.head_dim, head);
  AwaitEarlierKernels();

  // Threads with nothing to store stay for the reductions.
  const int safe_row = min(row, batch.num_rows - 1);
  const int seat = batch.row_seats[safe_row];
  const int position = batch.row_positions[safe_row];
  BFloat16* target = rope.Source(safe_row);
  HeadRope::Input inputs[kHeads];
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    inputs[i] = rope.Fetch(target + min(i, end - head - 1) * cache.head_dim);
  }
  rope.LoadRotation(position);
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
  const int target_stride = (is_query ? 1 : cache.page_size) * cache.head_dim;

#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    rope.Take(inputs[i]);
    rope.Apply();
    if constexpr (kFormat != Quantization::kNone) {
      float group[kFp4Group];
      Regroup(rope, lanes, group);
      const uint32_t largest =
          ReduceLanes(LargestBits(group, kFp4Group), Max{}, lanes);
      if (stores && !is_query) {
        StoreGroup<kFormat>(group, thread % lanes,
                            VectorScale(kFormat, largest), stored);
        return;
      }
    }
    if (stores && head + i < end) rope.Store(target + i * target_stride);
  }
}

template <Quantization kFormat, int kHeads = 1>
cudaError_t LaunchHeads(const Queue& queue, const Batch& batch,
                        const RopeArgs& args, const KvCache& cache) {
  const int64_t threads = int64_t{batch.num_rows} *
                          HeadGroups<kHeads>(args, cache).count() *
                          LanesOfHead(cache.head_dim);
  return Launch<RopeAndStoreKernel<kFormat, kHeads>>(
      queue, {CeilDiv(threads, kThreads), kThreads}, batch,
      Resolved(args, cache), cache);
}

}  // namespace

cudaError_t LaunchRopeAndStore(const Queue& queue, const Batch& batch,
                               const RopeArgs& args, const KvCache& cache) {
  switch (cache.quantization) {
    case Quantization::kFp8:
      return LaunchHeads<Quantization::kFp8>(queue, batch, args, cache);
    case Quantization::kNvFp4:
      return LaunchHeads<Quantization::kNvFp4>(queue, batch, args, cache);
    case Quantization::kNone:
      break;
  }
  // With rows to spare, heads share the loads of weights and rotations.
  constexpr int kManyRows = 1024;
  return batch.num_rows < kManyRows
             ? LaunchHeads<Quantization::kNone>(queue, batch, args, cache)
             : LaunchHeads<Quantization::kNone, 2>(queue, batch, args, cache);
}

}  // namespace baton::kernels::cuda
