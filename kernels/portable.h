#ifndef BATON_KERNELS_PORTABLE_H_
#define BATON_KERNELS_PORTABLE_H_

#include <cstdint>

// Marks a function that both back ends compile, so that they share one
// definition.
#ifdef __CUDACC__
#define BATON_PORTABLE __host__ __device__ inline
#else
#define BATON_PORTABLE inline
#endif

namespace baton::kernels {

// 2^64 divided by the golden ratio: consecutive multiples are far apart.
inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// SplitMix64's finaliser: a bijection in which every input bit reaches every
// output bit.
BATON_PORTABLE uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A page's checksum is the wrapping sum of this over its 8-byte words. A sum
// can be taken in any order, so every device gets the same value, and a change
// to any one word always changes it.
BATON_PORTABLE uint64_t ChecksumTerm(uint64_t word, uint64_t index) {
  return Mix64(word + (index + 1) * kGoldenGamma);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_PORTABLE_H_
