// The instruction sets that the kernels are compiled for. Comes before
// Highway's headers. Each one compiles every kernel again, and all must have
// vectors of a fixed size, 128 bits or more.
#ifndef BATON_KERNELS_CPU_SIMD_TARGETS_H_
#define BATON_KERNELS_CPU_SIMD_TARGETS_H_

#if defined(__x86_64__)
#define HWY_WANT_SSSE3 1
#define HWY_DISABLED_TARGETS (~(HWY_SSSE3 | HWY_AVX2 | HWY_AVX3))
#else
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#define HWY_COMPILE_ONLY_STATIC
#endif

#endif  // BATON_KERNELS_CPU_SIMD_TARGETS_H_
