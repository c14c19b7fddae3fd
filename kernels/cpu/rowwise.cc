// Norms. One thread does the whole of a row.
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

}  // namespace

const char* SimdName() {
  return MultipliesPairs() ? "AVX3+BF16" : hwy::TargetName(HWY_TARGET);
}

void AddRmsNorm(Context& context, Rows delta, Rows residual,
                const float* weight, float eps, Rows out) {
  const auto run = residual.dtype == DType::kFloat32 ? AddRmsNormRow<float>
                                                     : AddRmsNormRow<uint16_t>;
  context.pool.For(
      residual.rows, residual.cols * kElementCost,
      [&](int64_t row, int) { run(delta, residual, weight, eps, out, row); });
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::cpu {

HWY_EXPORT(SimdName);
HWY_EXPORT(AddRmsNorm);

const char* SimdName() { return HWY_DYNAMIC_DISPATCH(SimdName)(); }

void AddRmsNorm(Context& context, Rows delta, Rows residual,
                const float* weight, float eps, Rows out) {
  HWY_DYNAMIC_DISPATCH(AddRmsNorm)(context, delta, residual, weight, eps, out);
}

}  // namespace baton::kernels::cpu
#endif  // HWY_ONCE
