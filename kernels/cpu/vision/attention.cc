// Attention among an image's patches. A task scores a few queries of one head
// against every key, takes their softmax, and sums the values.
#include <algorithm>
#include <limits>

#include "kernels/cpu/vision/kernels.h"
#include "kernels/patch_rules.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vision/attention.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

using vision::kKeyBlock;

constexpr int kQueries = 8;

// sums[q] = the sum over i < count of factors[q * stride + i] * the vector at
// from[i * step].
template <typename T>
HWY_INLINE void Combine(const float* factors, int64_t stride, int count,
                        const T* from, int64_t step, Floats (&sums)[kQueries]) {
#pragma GCC unroll 8
  for (Floats& sum : sums) sum = hn::Zero(kF32);
  for (int i = 0; i < count; ++i) {
    const Floats vector = Read(from + i * step);
#pragma GCC unroll 8
    for (int q = 0; q < kQueries; ++q) {
      sums[q] =
          hn::MulAdd(hn::Set(kF32, factors[q * stride + i]), vector, sums[q]);
    }
  }
}

// Turns scores into weights, and returns their sum.
float Weigh(float* scores, int count, float scale) {
  std::fill(scores + count, scores + RoundUp(count, kLanes),
            -std::numeric_limits<float>::infinity());
  Floats most = Read(scores);
  for (int i = 0; i < count; i += kLanes) {
    most = hn::Max(most, Read(scores + i));
  }
  most = hn::Set(kF32, MaxOf(most));
  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < count; i += kLanes) {
    const Floats weights = ExpOfNonPositive(
        hn::Mul(hn::Sub(Read(scores + i), most), hn::Set(kF32, scale)));
    Write(weights, scores + i);
    sum = hn::Add(sum, weights);
  }
  return SumOf(sum);
}

// `room` holds kQueries rows of padded_patches + padded_dim floats.
template <typename T>
void AttendTile(const PatchHeads& heads, float scale, const Clip& clip,
                const Rows& out, int head, int first, float* room) {
  const int patches = heads.grid.patches();
  const int count = std::min(kQueries, patches - first);
  const int dim = heads.head_dim;
  const int64_t padded = heads.padded_dim();
  const int64_t stride = heads.padded_patches();
  const T* data = static_cast<const T*>(heads.data);
  const T* keys = data + KeyHeadOf(heads, head) * heads.head_elements();
  const T* values = keys + heads.kv_heads * heads.head_elements();

  // The last query stands in for those past it.
  float* queries = room + kQueries * stride;
  for (int q = 0; q < kQueries; ++q) {
    const T* from = data + head * heads.head_elements() +
                    (first + std::min(q, count - 1)) * padded;
    for (int i = 0; i < dim; i += kLanes) {
      Write(Read(from + i), queries + q * padded + i);
    }
  }
  Floats sums[kQueries];
  for (int key = 0; key < patches; key += kLanes) {
    const int within = key % kKeyBlock;
    Combine(queries, padded, dim, keys + (key - within) * padded + within,
            kKeyBlock, sums);
    for (int q = 0; q < kQueries; ++q) Write(sums[q], room + q * stride + key);
  }
  float totals[kQueries];
  for (int q = 0; q < kQueries; ++q) {
    totals[q] = Weigh(room + q * stride, patches, scale);
  }
  const Floats low = hn::Set(kF32, clip.low);
  const Floats high = hn::Set(kF32, clip.high);
  for (int i = 0; i < dim; i += kLanes) {
    Combine(room, stride, patches, values + i, padded, sums);
    for (int q = 0; q < count; ++q) {
      Floats mean = hn::Div(sums[q], hn::Set(kF32, totals[q]));
      mean = hn::IfThenElse(hn::Lt(mean, low), low, mean);
      mean = hn::IfThenElse(hn::Gt(mean, high), high, mean);
      Write(mean, RowOf<T>(out, first + q) + int64_t{head} * dim, i, dim);
    }
  }
}

}  // namespace

void AttendPatches(Context& context, const PatchHeads& heads, float scale,
                   const Clip& clip, Rows out) {
  const auto run =
      out.dtype == DType::kFloat32 ? AttendTile<float> : AttendTile<uint16_t>;
  const int64_t tiles = DivideUp(heads.grid.patches(), kQueries);
  const int64_t floats =
      int64_t{kQueries} * (heads.padded_patches() + heads.padded_dim());
  float* room = context.scratch.Floats(floats * context.pool.threads());
  context.pool.For(
      tiles * heads.q_heads,
      int64_t{2} * kQueries * heads.grid.patches() * heads.head_dim,
      [&](int64_t task, int thread) {
        run(heads, scale, clip, out, static_cast<int>(task / tiles),
            static_cast<int>(task % tiles * kQueries), room + thread * floats);
      });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(AttendPatches);

void vision::Attend(Context& context, const PatchHeads& heads, float scale,
                    const Clip& clip, Rows out) {
  HWY_DYNAMIC_DISPATCH(AttendPatches)(context, heads, scale, clip, out);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
