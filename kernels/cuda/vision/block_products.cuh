// Named wrappers for warpgroup products of operands that lie in shared memory
// as plain 8x8 blocks, and for what passes between warpgroups.
#ifndef BATON_KERNELS_CUDA_VISION_BLOCK_PRODUCTS_CUH_
#define BATON_KERNELS_CUDA_VISION_BLOCK_PRODUCTS_CUH_

#include <cstdint>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::vision {

// The strides, in bytes, are between blocks along the axis that is summed over,
// and along the other.
__device__ inline uint64_t BlockDescriptor(uint32_t address,
                                           uint64_t summed_stride,
                                           uint64_t other_stride) {
  return (address & 0x3ffff) >> 4 | summed_stride >> 4 << 16 |
         other_stride >> 4 << 32;
}

#define BATON_8(c, s, i)                                                    \
  c(s[i]), c(s[i + 1]), c(s[i + 2]), c(s[i + 3]), c(s[i + 4]), c(s[i + 5]), \
      c(s[i + 6]), c(s[i + 7])
#define BATON_32(c, s, i)                                        \
  BATON_8(c, s, i), BATON_8(c, s, i + 8), BATON_8(c, s, i + 16), \
      BATON_8(c, s, i + 24)
#define BATON_FIRST_32                                                 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18," \
  "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define BATON_FIRST_40 BATON_FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define BATON_WIDE_PRODUCT(add)                                            \
  "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" BATON_FIRST_40 \
  ",%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,"      \
  "%56,%57,%58,%59,%60,%61,%62,%63}, %64, %65, " add ", 1, 1, 0, 0;"

// sums[64x128] = a[64x16] * b[128x16]^T, plus the old sums if `add`, which must
// be known at compile time.
__device__ inline void MultiplyWide(float (&sums)[64], uint64_t a, uint64_t b,
                                    bool add) {
  if (add) {
    asm volatile(BATON_WIDE_PRODUCT("1")
                 : BATON_32("+f", sums, 0), BATON_32("+f", sums, 32)
                 : "l"(a), "l"(b));
  } else {
    asm volatile(BATON_WIDE_PRODUCT("0")
                 : BATON_32("=f", sums, 0), BATON_32("=f", sums, 32)
                 : "l"(a), "l"(b));
  }
}

// sums[64xN] += a[64x16] * b[16xN], with `a` laid out as for WarpMma.
__device__ inline void AddProduct(float (&sums)[32], const uint32_t* a,
                                  uint64_t b) {
  WarpgroupMmaFromRegisters(sums, a, b);
}

__device__ inline void AddProduct(float (&sums)[40], const uint32_t* a,
                                  uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n80k16.f32.bf16.bf16 "
      "{" BATON_FIRST_40 "}, {%40,%41,%42,%43}, %44, 1, 1, 1, 1;"
      : BATON_32("+f", sums, 0), BATON_8("+f", sums, 32)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

#undef BATON_8
#undef BATON_32
#undef BATON_FIRST_32
#undef BATON_FIRST_40
#undef BATON_WIDE_PRODUCT

// A hardware barrier for each warpgroup, at which another lets it go on.
__device__ inline void AwaitTurn(int group) { MeetAt<256>(1 + group); }

__device__ inline void GiveTurn(int group) { ArriveAt<256>(1 + group); }

}  // namespace baton::kernels::cuda::vision

#endif  // BATON_KERNELS_CUDA_VISION_BLOCK_PRODUCTS_CUH_
