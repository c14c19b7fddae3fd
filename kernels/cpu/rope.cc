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
  int dim;
  int head_dim;
  float eps;

  // `norm` may be null, and `to` may be `from`.
  template <typename T>
  void Apply(const T* from, const float* norm, T* to) const {
    const Floats scale =
        hn::Set(kF32, norm == nullptr ? 1.0f : InverseRms(from, head_dim, eps));
    const int half = dim / 2;
    for (int i = 0; i < half; i += kLanes) {
      Floats x = Read(from, i, half);
      Floats y = Read(from + half, i, half);
      if (norm != nullptr) {
        x = hn::Mul(hn::Mul(x, scale), Read(norm, i, half));
        y = hn::Mul(hn::Mul(y, scale), Read(norm + half, i, half));
      }
      const Floats cos = Read(angles, i, half);
      const Floats sin = Read(angles + half, i, half);
      Write(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), to, i, half);
      Write(hn::MulAdd(x, sin, hn::Mul(y, cos)), to + half, i, half);
    }
    for (int i = dim; i < head_dim; i += kLanes) {
      Floats x = Read(from, i, head_dim);
      if (norm != nullptr) {
        x = hn::Mul(hn::Mul(x, scale), Read(norm, i, head_dim));
      }
      Write(x, to, i, head_dim);
    }
  }
};

// `scratch` has room for two heads.
template <typename T>
void RopeAndStoreRow(const Batch& batch, const RopeArgs& args,
                     const KvCache& cache, int32_t row, float* scratch) {
  const int32_t seat = batch.row_seats[row];
  if (seat < 0) return;
  const int32_t position = batch.row_positions[row];
  const int head_dim = cache.head_dim;
  const int dim = args.rotary_dim == 0 ? head_dim : args.rotary_dim;
  const Rotation rotation = {args.rotations + int64_t{position} * dim, dim,
                             head_dim, args.norm_eps};
  T* from = RowOf<T>(args.qkv, row);
  for (int head = 0; head < args.q_heads; ++head, from += head_dim) {
    rotation.Apply(from, args.q_norm, from);
  }
  if (!WritesCache(batch, row)) return;
  const bool quantized = cache.quantization != Quantization::kNone;
  for (int vector = 0; vector < cache.vectors(); ++vector, from += head_dim) {
    const StoredVector stored =
        VectorAt(cache, batch.table, seat, vector, position);
    T* to = quantized ? reinterpret_cast<T*>(scratch + head_dim)
                      : reinterpret_cast<T*>(stored.elements);
    if (vector < cache.kv_heads) {
      rotation.Apply(from, args.k_norm, to);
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
