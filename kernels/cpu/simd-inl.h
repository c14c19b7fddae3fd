// Vector helpers. Highway includes this once for each instruction set.
//
// No kernel has a scalar tail: the last, partial vector of an array is padded
// with zeros and goes through the same instructions as the others.
#if defined(BATON_KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_SIMD_INL_H_
#undef BATON_KERNELS_CPU_SIMD_INL_H_
#else
#define BATON_KERNELS_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kF32;
inline constexpr hn::RebindToUnsigned<FloatTag> kU32;
inline constexpr hn::RebindToSigned<FloatTag> kI32;
inline constexpr hn::Rebind<uint16_t, FloatTag> kU16;

inline constexpr int kLanes = hn::MaxLanes(kF32);
inline constexpr int kVectorBytes = kLanes * sizeof(float);
inline constexpr int kCacheLineBytes = 64;
inline constexpr bool kHas32Registers = kLanes == 16 || HWY_ARCH_ARM_A64;

// Starts to bring `bytes` into the cache. The address need not be valid.
HWY_INLINE void Prefetch(const void* from, int bytes) {
#pragma GCC unroll 4
  for (int i = 0; i < bytes; i += kCacheLineBytes) {
    __builtin_prefetch(static_cast<const char*>(from) + i);
  }
}

// Stops the compiler from loading `values` again at each use.
HWY_INLINE void KeepInRegister([[maybe_unused]] Floats& values) {
#if HWY_ARCH_X86
  asm("" : "+v"(values.raw));
#endif
}

// A vector of raw bits, from any address.
HWY_INLINE Floats ReadBits(const void* from) {
  const hn::Repartition<uint8_t, FloatTag> bytes;
  return hn::BitCast(kF32, hn::LoadU(bytes, static_cast<const uint8_t*>(from)));
}

// Given raw bits that hold two bfloat16 in each lane, widens the even-numbered
// ones. A bitwise and with OddMask() widens the others.
HWY_INLINE Floats WidenEven(Floats pairs) {
  return hn::BitCast(kF32, hn::ShiftLeft<16>(hn::BitCast(kU32, pairs)));
}

HWY_INLINE Floats OddMask() {
  return hn::BitCast(kF32, hn::Set(kU32, 0xffff0000));
}

// As FloatToBFloat16, but the result is still a float.
HWY_INLINE Floats RoundToBFloat16(Floats values) {
  const auto bits = hn::BitCast(kU32, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kU32, 1));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(kU32, 0x7fff)), odd);
  return hn::IfThenElse(hn::IsNaN(values),
                        hn::BitCast(kF32, hn::Set(kU32, 0x7fc00000)),
                        hn::And(hn::BitCast(kF32, rounded), OddMask()));
}

HWY_INLINE Floats Read(const float* from) { return hn::LoadU(kF32, from); }

HWY_INLINE Floats Read(const uint16_t* from) {
  return WidenEven(
      hn::BitCast(kF32, hn::PromoteTo(kU32, hn::LoadU(kU16, from))));
}

HWY_INLINE void Write(Floats values, float* to) {
  hn::StoreU(values, kF32, to);
}

HWY_INLINE void Write(Floats values, uint16_t* to) {
  const auto bits =
      hn::ShiftRight<16>(hn::BitCast(kU32, RoundToBFloat16(values)));
  hn::StoreU(hn::DemoteTo(kU16, hn::BitCast(kI32, bits)), kU16, to);
}

// The vector at `index` in an array of `size`, with zeros past the array's end.
template <typename T>
HWY_INLINE Floats Read(const T* array, int index, int size) {
  if (HWY_LIKELY(size - index >= kLanes)) return Read(array + index);
  T padded[kLanes] = {};
  if (index < size) {
    std::memcpy(padded, array + index, (size - index) * sizeof(T));
  }
  return Read(padded);
}

// Drops the lanes that fall past the array's end. `index` is below `size`.
template <typename T>
HWY_INLINE void Write(Floats values, T* array, int index, int size) {
  if (HWY_LIKELY(size - index >= kLanes)) return Write(values, array + index);
  T padded[kLanes];
  Write(values, padded);
  std::memcpy(array + index, padded, (size - index) * sizeof(T));
}

// The same, for twice as many bfloat16, which stay two to a lane.
HWY_INLINE Floats ReadPairs(const uint16_t* array, int index, int size) {
  if (HWY_LIKELY(size - index >= 2 * kLanes)) return ReadBits(array + index);
  uint16_t padded[2 * kLanes] = {};
  std::memcpy(padded, array + index, (size - index) * sizeof(uint16_t));
  return ReadBits(padded);
}

// Whether to use MulAddPairs. AMD's processors run it as fast as a MulAdd;
// nobody else's have been measured.
inline bool MultipliesPairs() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Adds to each lane the products of its two bfloat16 in `a` and `b`, rounding
// after each. Takes denormals for zero. Highway 1.0 lacks the instruction.
#if HWY_ARCH_X86
template <typename Vector>
HWY_INLINE Vector MulAddPairs(Vector a, Vector b, Vector sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}
#else
// Clang checks an asm's constraints even in a template that nothing uses.
template <typename Vector>
Vector MulAddPairs(Vector a, Vector b, Vector sums) = delete;
#endif

HWY_INLINE float SumOf(Floats values) {
  return hn::GetLane(hn::SumOfLanes(kF32, values));
}

HWY_INLINE float MaxOf(Floats values) {
  return hn::GetLane(hn::MaxOfLanes(kF32, values));
}

template <typename T>
float InverseRms(const T* values, int size, float eps) {
  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < size; i += kLanes) {
    const Floats value = Read(values, i, size);
    squares = hn::MulAdd(value, value, squares);
  }
  return 1.0f / std::sqrt(SumOf(squares) / size + eps);
}

// exp(x) for x <= 0, as 2^n * exp(r) with r at most ln(2) / 2 from zero. NaN
// stays NaN, so as not to hide a broken model. Below exp(-64) it is zero, since
// some processors crawl on denormals.
HWY_INLINE Floats ExpOfNonPositive(Floats x) {
  const auto vanishes = hn::Lt(x, hn::Set(kF32, -64.0f));
  x = hn::IfThenZeroElse(vanishes, x);
  // Adding this rounds to a whole number, and leaves 2^n's exponent in the
  // lowest bits.
  const Floats rounder = hn::Set(kF32, 0x1.8p23f + 127);
  const Floats exponent =
      hn::MulAdd(x, hn::Set(kF32, std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(exponent, rounder);
  // n times the leading bits of ln(2) is exact.
  constexpr float kLeading = 0x1.63p-1f;
  constexpr auto kRest = static_cast<float>(std::numbers::ln2 - kLeading);
  const Floats r = hn::NegMulAdd(n, hn::Set(kF32, kRest),
                                 hn::NegMulAdd(n, hn::Set(kF32, kLeading), x));
  constexpr float kFactorials[] = {1, 1, 2, 6, 24, 120, 720, 5040};
  Floats series = hn::Set(kF32, 1 / kFactorials[7]);
#pragma GCC unroll 8
  for (int i = 6; i >= 0; --i) {
    series = hn::MulAdd(series, r, hn::Set(kF32, 1 / kFactorials[i]));
  }
  const Floats power =
      hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, exponent)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(series, power));
}

}  // namespace baton::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // BATON_KERNELS_CPU_SIMD_INL_H_
