// Named wrappers for sm_90a's warpgroup products. Four warps multiply 64 rows,
// 16 each, and hold the sums as a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_WGMMA_CUH_
#define BATON_KERNELS_CUDA_WGMMA_CUH_

#include <cstdint>

namespace baton::kernels::cuda {

// Describes a panel in shared memory: rows of 128 bytes from a 1024-byte
// boundary, with each row's chunks XORed by row % 8.
__device__ inline uint64_t PanelDescriptor(uint32_t address) {
  constexpr uint64_t kEightRows = 1024 >> 4;
  constexpr uint64_t kSwizzle128 = 1;
  return (address & 0x3ffff) >> 4 | kEightRows << 16 | kEightRows << 32 |
         kSwizzle128 << 62;
}

// Shows this thread's writes to shared memory to later products.
__device__ inline void PublishToWarpgroupMma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps the compiler from moving uses of `values` across this point.
template <int kCount>
__device__ inline void Pin(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
__device__ inline void Pin(uint32_t (&values)[kCount]) {
#pragma unroll
  for (uint32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

__device__ inline void BeginWarpgroupMma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void CommitWarpgroupMma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ inline void AwaitWarpgroupMma() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

#define BATON_SUMS_4(s, i) \
  "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define BATON_SUMS_16(s, i)                                           \
  BATON_SUMS_4(s, i), BATON_SUMS_4(s, i + 4), BATON_SUMS_4(s, i + 8), \
      BATON_SUMS_4(s, i + 12)
#define BATON_FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define BATON_FIRST_32 \
  BATON_FIRST_16       \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"

// sums[64x64] = a[64x16] * b[64x16]^T, plus the old sums if `add`.
__device__ inline void WarpgroupMma(float (&sums)[32], uint64_t a, uint64_t b,
                                    bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %34, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{" BATON_FIRST_32 "}, %32, %33, add, 1, 1, 0, 0; }"
      : BATON_SUMS_16(sums, 0), BATON_SUMS_16(sums, 16)
      : "l"(a), "l"(b), "r"(int{add}));
}

// The same for b[32x16].
__device__ inline void WarpgroupMma(float (&sums)[16], uint64_t a, uint64_t b,
                                    bool add) {
  asm volatile(
      "{ .reg .pred add; setp.ne.b32 add, %18, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
      "{" BATON_FIRST_16 "}, %16, %17, add, 1, 1, 0, 0; }"
      : BATON_SUMS_16(sums, 0)
      : "l"(a), "l"(b), "r"(int{add}));
}

// sums[64x64] += a[64x16] * b[16x64], with `a` laid out as for WarpMma.
__device__ inline void WarpgroupMmaFromRegisters(float* sums, const uint32_t* a,
                                                 uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{" BATON_FIRST_32 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
      : BATON_SUMS_16(sums, 0), BATON_SUMS_16(sums, 16)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

#undef BATON_SUMS_4
#undef BATON_SUMS_16
#undef BATON_FIRST_16
#undef BATON_FIRST_32

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_WGMMA_CUH_
