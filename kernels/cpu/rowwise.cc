// Norms and rotary embeddings. One thread does the whole of a row.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rowwise.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

// The time that an element takes, in a matrix product's multiply-adds.
constexpr int64_t kElementCost = 8;

template <typename T>
float InverseRms(const T* values, int size, float eps) {
  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < size; i += kLanes) {
    const Floats value = Read(values, i, size);
    squares = hn::MulAdd(value, value, squares);
  }
  return 1.0f / std::sqrt(SumOf(squares) / size + eps);
}

template <typename T>
void AddRmsNormRow(const Rows& delta, const Rows& residual, const float* weight,
                   float eps, const Rows& out, int64_t row) {
  const int size = residual.cols;
  T* sum = RowOf<T>(residual, row);
  if (delta.data != nullptr) {
    const T* addend = RowOf<T>(delta, row);
    for (int i = 0; i < size; i += kLanes) {
      Write(hn::Add(Read(sum, i, size), Read(addend, i, size)), sum, i, size);
    }
  }
  const Floats scale = hn::Set(kF32, InverseRms(sum, size, eps));
  T* to = RowOf<T>(out, row);
  for (int i = 0; i < size; i += kLanes) {
    Write(hn::Mul(hn::Mul(Read(sum, i, size), scale), Read(weight, i, size)),
          to, i, size);
  }
}

// `norm` may be null, and `to` may be `from`.
template <typename T>
void RotateHead(const T* from, int head_dim, const float* norm, float eps,
                const float* rotation, T* to) {
  const int half = head_dim / 2;
  const Floats scale =
      hn::Set(kF32, norm == nullptr ? 1.0f : InverseRms(from, head_dim, eps));
  for (int i = 0; i < half; i += kLanes) {
    Floats x = Read(from, i, half);
    Floats y = Read(from + half, i, half);
    if (norm != nullptr) {
      x = hn::Mul(hn::Mul(x, scale), Read(norm, i, half));
      y = hn::Mul(hn::Mul(y, scale), Read(norm + half, i, half));
    }
    const Floats cos = Read(rotation, i, half);
    const Floats sin = Read(rotation + half, i, half);
    Write(hn::NegMulAdd(y, sin, hn::Mul(x, cos)), to, i, half);
    Write(hn::MulAdd(x, sin, hn::Mul(y, cos)), to + half, i, half);
  }
}

template <typename T>
void RopeAndStoreRow(const Batch& batch, const RopeArgs& args,
                     const KvCache& cache, int64_t row) {
  const int32_t seat = batch.row_seats[row];
  if (seat < 0) return;
  const int32_t position = batch.row_positions[row];
  const int head_dim = cache.head_dim;
  const float* rotation = args.rotations + int64_t{position} * head_dim;
  T* from = RowOf<T>(args.qkv, row);
  for (int head = 0; head < args.q_heads; ++head, from += head_dim) {
    RotateHead(from, head_dim, args.q_norm, args.norm_eps, rotation, from);
  }
  if (!WritesCache(batch, row)) return;
  for (int head = 0; head < cache.kv_heads; ++head, from += head_dim) {
    T* key = KeyOf<T>(cache, batch.table, seat, head, position);
    RotateHead(from, head_dim, args.k_norm, args.norm_eps, rotation, key);
    std::copy_n(from + cache.kv_heads * head_dim, head_dim,
                key + ValueOffset(cache));
  }
}

}  // namespace

const char* SimdName() { return hwy::TargetName(HWY_TARGET); }

void AddRmsNorm(Context& context, Rows delta, Rows residual,
                const float* weight, float eps, Rows out) {
  const auto run = residual.dtype == DType::kFloat32 ? AddRmsNormRow<float>
                                                     : AddRmsNormRow<uint16_t>;
  context.pool.For(
      residual.rows, residual.cols * kElementCost,
      [&](int64_t row, int) { run(delta, residual, weight, eps, out, row); });
}

void RopeAndStore(Context& context, const Batch& batch, const RopeArgs& args,
                  const KvCache& cache) {
  const auto run = cache.dtype == DType::kFloat32 ? RopeAndStoreRow<float>
                                                  : RopeAndStoreRow<uint16_t>;
  context.pool.For(batch.num_rows, args.qkv.cols * kElementCost,
                   [&](int64_t row, int) { run(batch, args, cache, row); });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(SimdName);
HWY_EXPORT(AddRmsNorm);
HWY_EXPORT(RopeAndStore);

const char* SimdName() { return HWY_DYNAMIC_DISPATCH(SimdName)(); }

void AddRmsNorm(Context& context, Rows delta, Rows residual,
                const float* weight, float eps, Rows out) {
  HWY_DYNAMIC_DISPATCH(AddRmsNorm)(context, delta, residual, weight, eps, out);
}

void RopeAndStore(Context& context, const Batch& batch, const RopeArgs& args,
                  const KvCache& cache) {
  HWY_DYNAMIC_DISPATCH(RopeAndStore)(context, batch, args, cache);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
