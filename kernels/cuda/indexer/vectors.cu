// Turns projections into stored keys and queries. A warp takes one vector, and
// each lane four neighbouring elements, which are zero past the vector's end.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/indexer/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kShare = kMaxIndexDim / kWarpSize;
using Share = float[kShare];

__device__ int FirstElement() { return threadIdx.x % kWarpSize * kShare; }

__device__ float Widened(BFloat16 bits) { return __uint_as_float(bits << 16); }

// Two codes of fp8.h, in the low half.
__device__ uint32_t PackFp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
      : "=h"(pair)
      : "f"(high), "f"(low));
  return pair;
#else
  return FloatToFp8(low) | FloatToFp8(high) << 8;
#endif
}

// Fetches this lane's share of a vector through element(index), rotated.
template <typename Element>
__device__ void ReadRotated(const IndexerShape& shape, const float* rotations,
                            int64_t position, const Element& element,
                            Share& x) {
  const int half = shape.rope_dim / 2;
  const float* cos = rotations + position * shape.rope_dim;
#pragma unroll
  for (int j = 0; j < kShare; ++j) {
    const int i = FirstElement() + j;
    x[j] = i < shape.dim ? element(i) : 0;
    if (i >= shape.rope_dim) continue;
    const bool second = shape.interleaved ? i % 2 == 1 : i >= half;
    const int distance = shape.interleaved ? 1 : half;
    const int pair = shape.interleaved ? i / 2 : second ? i - half : i;
    const float other = element(second ? i - distance : i + distance);
    x[j] = fmaf(x[j], cos[pair], (second ? other : -other) * cos[half + pair]);
  }
}

// `run` is at least kShare.
__device__ void Hadamard(int run, Share& x) {
  static_assert(kShare == 4);
  const Share pairs = {x[0] + x[1], x[0] - x[1], x[2] + x[3], x[2] - x[3]};
  x[0] = pairs[0] + pairs[2];
  x[1] = pairs[1] + pairs[3];
  x[2] = pairs[0] - pairs[2];
  x[3] = pairs[1] - pairs[3];
  for (int distance = 1; distance < run / kShare; distance *= 2) {
    const float sign = (threadIdx.x & distance) != 0 ? -1 : 1;
#pragma unroll
    for (float& value : x) {
      value = fmaf(value, sign, __shfl_xor_sync(kWholeWarp, value, distance));
    }
  }
  const float scale = rsqrtf(run);
#pragma unroll
  for (float& value : x) value *= scale;
}

// Returns the scale. Clobbers `x`.
__device__ float Store(const IndexerShape& shape, Share& x, std::byte* to) {
  const int lane = threadIdx.x % kWarpSize;
  const bool inside = FirstElement() < shape.dim;
  if (shape.quantization == Quantization::kNone) {
    if (inside) {
      reinterpret_cast<uint2*>(to)[lane] = {PackPair(x[0], x[1]),
                                            PackPair(x[2], x[3])};
    }
    return 1;
  }
  Hadamard(HadamardRun(shape.dim), x);
  float largest = 0;
#pragma unroll
  for (const float value : x) largest = fmaxf(largest, fabsf(value));
  const float scale = IndexScale(ReduceLanes(largest, Max{}));
  const float inverse = 1 / scale;
  if (inside) {
    reinterpret_cast<uint32_t*>(to)[lane] =
        PackFp8(x[0] * inverse, x[1] * inverse) |
        PackFp8(x[2] * inverse, x[3] * inverse) << 16;
  }
  return scale;
}

// The mean over the vector of term(index).
template <typename Term>
__device__ float Mean(int dim, const Term& term) {
  float sum = 0;
  if (FirstElement() < dim) {
#pragma unroll
    for (int j = 0; j < kShare; ++j) sum += term(FirstElement() + j);
  }
  return ReduceLanes(sum, Sum{}) / dim;
}

__global__ void StoreIndexKeysKernel(Batch batch, IndexerShape shape,
                                     IndexKeyArgs args, IndexCache cache) {
  EnterKernel();
  const int row = GlobalThread() / kWarpSize;
  if (row >= batch.num_rows || !WritesCache(batch, row)) return;
  const int position = batch.row_positions[row];
  const IndexSlot slot =
      IndexSlotOf(cache, shape, batch.table, batch.row_seats[row], position);

  const BFloat16* key = RowOf(args.keys, row);
  const float mean = Mean(shape.dim, [&](int i) { return Widened(key[i]); });
  const auto centred = [&](int i) { return Widened(key[i]) - mean; };
  const float inverse_deviation =
      rsqrtf(Mean(shape.dim, [&](int i) { return centred(i) * centred(i); }) +
             args.norm_eps);
  const auto normed = [&](int i) {
    return fmaf(centred(i) * inverse_deviation, args.norm_weight[i],
                args.norm_bias[i]);
  };
  Share x;
  ReadRotated(shape, args.rotations, position, normed, x);
  const float scale = Store(shape, x, slot.key);
  if (shape.quantization == Quantization::kFp8 && FirstElement() == 0) {
    *slot.scale = scale;
  }
}

__global__ void PrepareIndexQueriesKernel(Batch batch, IndexerShape shape,
                                          IndexQueryArgs args, IndexSlice slice,
                                          float weight_factor) {
  EnterKernel();
  const int vector = GlobalThread() / kWarpSize;
  if (vector >= slice.rows * shape.heads) return;
  const int row = slice.first_row + vector / shape.heads;
  const int head = vector % shape.heads;
  if (PositionsSeen(batch, row) <= shape.top_k) return;

  const float weight = args.weights.dtype == DType::kFloat32
                           ? RowOf<float>(args.weights, row)[head]
                           : Widened(RowOf(args.weights, row)[head]);
  const BFloat16* query = RowOf(args.queries, row) + head * shape.dim;
  Share x;
  ReadRotated(
      shape, args.rotations, batch.row_positions[row],
      [&](int i) { return Widened(query[i]); }, x);
  const float scale = Store(shape, x,
                            static_cast<std::byte*>(slice.queries) +
                                vector * IndexVectorBytes(shape));
  if (FirstElement() == 0) {
    slice.weights[vector] = weight * (weight_factor * scale);
  }
}

}  // namespace

cudaError_t LaunchStoreIndexKeys(const Queue& queue, const Batch& batch,
                                 const IndexerShape& shape,
                                 const IndexKeyArgs& args,
                                 const IndexCache& cache) {
  return Launch<StoreIndexKeysKernel>(
      queue, ThreadForEach(int64_t{batch.num_rows} * kWarpSize), batch, shape,
      args, cache);
}

cudaError_t LaunchPrepareIndexQueries(const Queue& queue, const Batch& batch,
                                      const IndexerShape& shape,
                                      const IndexQueryArgs& args,
                                      const IndexSlice& slice) {
  return Launch<PrepareIndexQueriesKernel>(
      queue, ThreadForEach(int64_t{slice.rows} * shape.heads * kWarpSize),
      batch, shape, args, slice, IndexWeightFactor(shape));
}

}  // namespace baton::kernels::cuda
