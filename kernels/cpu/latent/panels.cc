#include "kernels/cpu/latent/panels.h"

// clang-format off
#include "kernels/cpu/simd_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/latent/panels.cc"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {
namespace {

// Rows of `a` that share each load of `b`.
constexpr int kTileRows = 8;

template <int kRows>
void DotRows(const Panel& a, const Panel& b, const Panel& out, int first) {
  for (int col = 0; col < b.rows; ++col) {
    Floats sums[kRows];
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    for (int i = 0; i < a.cols; i += kLanes) {
      const Floats terms = Read(b[col], i, a.cols);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::MulAdd(Read(a[first + r], i, a.cols), terms, sums[r]);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) out[first + r][col] = SumOf(sums[r]);
  }
}

template <int kRows>
void AddRows(const Panel& a, const Panel& b, const Panel& out, int first) {
  for (int i = 0; i < out.cols; i += kLanes) {
    Floats sums[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) sums[r] = Read(out[first + r], i, out.cols);
    for (int k = 0; k < b.rows; ++k) {
      const Floats terms = Read(b[k], i, out.cols);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::MulAdd(hn::Set(kF32, a[first + r][k]), terms, sums[r]);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) Write(sums[r], out[first + r], i, out.cols);
  }
}

}  // namespace

void MultiplyTransposed(const Panel& a, const Panel& b, const Panel& out) {
  int row = 0;
  for (; row + kTileRows <= a.rows; row += kTileRows) {
    DotRows<kTileRows>(a, b, out, row);
  }
  for (; row < a.rows; ++row) DotRows<1>(a, b, out, row);
}

void MultiplyAdd(const Panel& a, const Panel& b, const Panel& out) {
  int row = 0;
  for (; row + kTileRows <= a.rows; row += kTileRows) {
    AddRows<kTileRows>(a, b, out, row);
  }
  for (; row < a.rows; ++row) AddRows<1>(a, b, out, row);
}

void Exponentiate(float* values, int count) {
  for (int i = 0; i < count; i += kLanes) {
    Write(ExpOfNonPositive(Read(values, i, count)), values, i, count);
  }
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(MultiplyTransposed);
HWY_EXPORT(MultiplyAdd);
HWY_EXPORT(Exponentiate);

void MultiplyTransposed(const Panel& a, const Panel& b, const Panel& out) {
  HWY_DYNAMIC_DISPATCH(MultiplyTransposed)(a, b, out);
}

void MultiplyAdd(const Panel& a, const Panel& b, const Panel& out) {
  HWY_DYNAMIC_DISPATCH(MultiplyAdd)(a, b, out);
}

void Exponentiate(float* values, int count) {
  HWY_DYNAMIC_DISPATCH(Exponentiate)(values, count);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
