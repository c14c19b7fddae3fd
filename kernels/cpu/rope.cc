// Per-head norm, rotation and the cache write. One thread does a whole row.
#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/kv_codec.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rope.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 8;

struct Rotation {
  const float* angles;  // Of one position.
  int pairs;            // That are rotated.
  int distance;         // From one element of a pair to the other.
  int head_dim;
  float eps;

  // `norm` may be null, and `to` may be `from`.
  template <typename T>
  void Apply(const T* from, const float* norm, T* to) const {
    const Floats scale =
        hn::Set(kF32, norm == nullptr ? 1.0f : InverseRms(from, head_dim, eps));
    const auto normed = [&](int i, int end) HWY_ATTR {
      const Floats x = Read(from, i, end);
      return norm == nullptr ? x
                             : hn::Mul(hn::Mul(x, scale), Read(norm, i, end));
    };
    for (int i = 0; i < pairs; i += kLanes) {
      const Floats x = normed(i, pairs);
      const Floats y = normed(distance + i, distance + pairs);
      const Floats cos = Read(angles, i, pairs);
      const Floats sin = Read(angles + pairs, i, pairs);
      Write(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), to, i, pairs);
      Write(hn::MulAdd(x, sin, hn::Mul(y, cos)), to + distance, i, pairs);
    }
    for (int i = pairs; i < distance; i += kLanes) {
      Write(normed(i, distance), to, i, distance);
    }
    for (int i = distance + pairs; i < head_dim; i += kLanes) {
      Write(normed(i, head_dim), to, i, head_dim);
    }
  }
};

template <typename T>
void NormValue(const T* from, int size, float eps, T* to) {
  const Floats scale = hn::Set(kF32, InverseRms(from, size, eps));
  for (int i = 0; i < size; i += kLanes) {
    Write(hn::Mul(Read(from, i, size), scale), to, i, size);
  }
}

// `scratch` has room for two heads.
template <typename T>
void RopeAndStoreRow(const Batch& batch, const RopeArgs& args,
                     const KvCache& cache, int32_t row, float* scratch) {
  const int32_t seat = batch.row_seats[row];
  if (seat < 0) return;
  const int32_t position = batch.row_positions[row];
  const int head_dim = cache.head_dim;
  const int dim = args.rotary_dim == 0 ? head_dim : args.rotary_dim;
  const Rotation rotation = {args.rotations + int64_t{position} * dim, dim / 2,
                             (args.pairs_span_head ? head_dim : dim) / 2,
                             head_dim, args.norm_eps};
  T* from = RowOf<T>(args.qkv, row);
  for (int head = 0; head < args.q_heads; ++head, from += head_dim) {
    rotation.Apply(from, args.q_norm, from);
  }
  if (args.projected == Projected::kNothing || !WritesCache(batch, row) ||
      !cache.dealt.Owns(position))
    return;
  const int32_t slot = cache.dealt.OwnSlots(position);
  const bool quantized = cache.quantization != Quantization::kNone;
  for (int vector = 0; vector < cache.vectors(); ++vector, from += head_dim) {
    if (vector == cache.kv_heads && args.projected == Projected::kKeys) {
      from -= cache.kv_heads * head_dim;
    }
    const StoredVector stored =
        VectorAt(cache, batch.table, seat, vector, slot);
    T* to = quantized ? reinterpret_cast<T*>(scratch + head_dim)
                      : reinterpret_cast<T*>(stored.elements);
    if (vector < cache.kv_heads) {
      rotation.Apply(from, args.k_norm, to);
    } else if (args.norm_values) {
      NormValue(from, head_dim, args.norm_eps, to);
    } else {
      std::copy_n(from, head_dim, to);
    }
    if (!quantized) continue;
    Convert(to, cache.dtype, scratch, DType::kFloat32, head_dim);
    EncodeVector(cache, scratch, stored);
  }
}

}  // namespace

void RopeAndStore(Context& context, const Batch& batch, const RopeArgs& args,
                  const KvCache& cache) {
  const auto run = cache.dtype == DType::kFloat32 ? RopeAndStoreRow<float>
                                                  : RopeAndStoreRow<uint16_t>;
  const size_t floats = size_t{2} * cache.head_dim;
  float* scratch = context.scratch.Floats(floats * context.pool.threads());
  context.pool.For(batch.num_rows, args.qkv.cols * kElementCost,
                   [&](int64_t row, int thread) {
                     run(batch, args, cache, row, scratch + thread * floats);
                   });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(RopeAndStore);

void RopeAndStore(Context& context, const Batch& batch, const RopeArgs& args,
                  const KvCache& cache) {
  HWY_DYNAMIC_DISPATCH(RopeAndStore)(context, batch, args, cache);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
