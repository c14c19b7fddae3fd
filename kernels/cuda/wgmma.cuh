// Named wrappers for sm_90a's warpgroup products. Four warps multiply 64 rows,
// 16 each, and hold the sums as a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_WGMMA_CUH_
#define BATON_KERNELS_CUDA_WGMMA_CUH_

#include <cstdint>

#include "kernels/cuda/wgmma_operands.cuh"

namespace baton::kernels::cuda {

// Describes a panel in shared memory: rows of 128 bytes from a 1024-byte
// boundary, with each row's chunks XORed by row % 8. Each eight rows lie `down`
// bytes after the last. An operand taken by rows may span panels that are
// `across` bytes apart.
__device__ inline uint64_t PanelDescriptor(uint32_t address,
                                           uint64_t down = 1024,
                                           uint64_t across = 1024) {
  constexpr uint64_t kSwizzle128 = 1;
  return (address & 0x3ffff) >> 4 | across >> 4 << 16 | down >> 4 << 32 |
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
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
__device__ inline void Pin(uint32_t (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

__device__ inline void BeginWarpgroupMma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void CommitWarpgroupMma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending committed groups.
template <int kPending = 0>
__device__ inline void AwaitWarpgroupMma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Raise or lower the registers of each of a warpgroup's threads. A block's sum
// must stay within what it was launched with.
template <int kCount>
__device__ inline void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ inline void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

#define BATON_IS_WIDTH(n, ...) width == n ||
constexpr bool IsMmaWidth(int width) {
  return BATON_WIDTHS(BATON_IS_WIDTH) false;
}
#undef BATON_IS_WIDTH

// sums[64 x kWidth] = a[64x16] * b[kWidth x 16]^T, plus the old sums if `add`.
template <int kWidth>
__device__ inline void WarpgroupMmaOfWidth(float* sums, uint64_t a, uint64_t b,
                                           bool add) {
  static_assert(IsMmaWidth(kWidth));
#define BATON_MMA(n, A, B, ADD, ...)                                          \
  if constexpr (kWidth == n) {                                                \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD                    \
                 ", 0;\n"                                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #n                       \
                 "k16.f32.bf16.bf16 {" BATON_NAMES_##n "}, " A ", " B         \
                                                       ", add, 1, 1, 0, 0; }" \
                 : BATON_SUMS_##n                                             \
                 : "l"(a), "l"(b), "r"(int{add}));                            \
  }
  BATON_WIDTHS(BATON_MMA)
#undef BATON_MMA
}

template <int kCount>
__device__ inline void WarpgroupMma(float (&sums)[kCount], uint64_t a,
                                    uint64_t b, bool add) {
  WarpgroupMmaOfWidth<2 * kCount>(sums, a, b, add);
}

// The same with `a` laid out as for WarpMma. If kByRows, `b` is [16 x kWidth].
template <int kWidth = 64, bool kByRows = true>
__device__ inline void WarpgroupMmaFromRegisters(float* sums, const uint32_t* a,
                                                 uint64_t b, bool add = true) {
  static_assert(IsMmaWidth(kWidth));
#define BATON_MMA(n, A0, A1, A2, A3, B, ADD, BY_ROWS)                  \
  if constexpr (kWidth == n) {                                         \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD             \
                 ", 0;\n"                                              \
                 "wgmma.mma_async.sync.aligned.m64n" #n                \
                 "k16.f32.bf16.bf16 {" BATON_NAMES_##n                 \
                 "}, {" A0 "," A1 "," A2 "," A3 "}, " B                \
                 ", add, 1, 1, " BY_ROWS "; }"                         \
                 : BATON_SUMS_##n                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), \
                   "r"(int{add}), "n"(int{kByRows}));                  \
  }
  BATON_WIDTHS(BATON_MMA)
#undef BATON_MMA
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_WGMMA_CUH_
