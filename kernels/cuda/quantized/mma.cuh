// Named wrappers for the tensor-core steps of quantised products. Sums are laid
// out as a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_MMA_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_MMA_CUH_

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/quantized/four_bit_codes.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// PanelDescriptor for nearby addresses, at one addition each. The shuffle shows
// the compiler that a warp's lanes agree.
class Descriptors {
 public:
  __device__ explicit Descriptors(uint32_t address)
      : low_(static_cast<uint32_t>(
            PanelDescriptor(__shfl_sync(kWholeWarp, address, 0)))) {}

  __device__ uint64_t At(int offset) const {
    return PanelDescriptor(0) >> 32 << 32 | (low_ + (offset >> 4));
  }

 private:
  uint32_t low_;
};

#define BATON_SUMS_4(i) \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define BATON_SUMS_16(i)                                     \
  BATON_SUMS_4(i), BATON_SUMS_4(i + 4), BATON_SUMS_4(i + 8), \
      BATON_SUMS_4(i + 12)
#define BATON_OUT_8 BATON_SUMS_4(0)
#define BATON_OUT_16 BATON_OUT_8, BATON_SUMS_4(4)
#define BATON_OUT_32 BATON_SUMS_16(0)
#define BATON_OUT_64 BATON_OUT_32, BATON_SUMS_16(16)
#define BATON_OUT_96 BATON_OUT_64, BATON_SUMS_16(32)
#define BATON_OUT_128 BATON_OUT_96, BATON_SUMS_16(48)
#define BATON_NAMES_8 "%0,%1,%2,%3"
#define BATON_NAMES_16 BATON_NAMES_8 ",%4,%5,%6,%7"
#define BATON_NAMES_32 BATON_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define BATON_NAMES_64 \
  BATON_NAMES_32       \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define BATON_NAMES_96 \
  BATON_NAMES_64       \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define BATON_NAMES_128 \
  BATON_NAMES_96        \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define BATON_MMA(n, kind, operands, ...)                    \
  if constexpr (kSlots == n) {                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n kind \
                 " {" BATON_NAMES_##n "}, " operands ";"     \
                 : BATON_OUT_##n                             \
                 : __VA_ARGS__);                             \
  }
#define BATON_FP8_MMA(n, operands)                                     \
  BATON_MMA(n, "k32.f32.e4m3.e4m3", operands ", 1, 1", "l"(a), "l"(b), \
            "n"(int{kAdd}))
#define BATON_BF16_MMA(n, operands)                                     \
  BATON_MMA(n, "k16.f32.bf16.bf16", operands ", 1, 1, 1, 0", "r"(a[0]), \
            "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

// sums[64 x kSlots] = a[64x32] * b[kSlots x 32]^T, plus the old sums if kAdd.
template <int kSlots, bool kAdd>
__device__ inline void Fp8WarpgroupMma(float* sums, uint64_t a, uint64_t b) {
  BATON_FP8_MMA(8, "%4, %5, %6");
  BATON_FP8_MMA(16, "%8, %9, %10");
  BATON_FP8_MMA(32, "%16, %17, %18");
  BATON_FP8_MMA(64, "%32, %33, %34");
  BATON_FP8_MMA(96, "%48, %49, %50");
  BATON_FP8_MMA(128, "%64, %65, %66");
}

// sums[64 x kSlots] += a[64x16] * b[kSlots x 16]^T, with `a` as for WarpMma.
template <int kSlots>
__device__ inline void UnpackedWarpgroupMma(float* sums, const uint32_t* a,
                                            uint64_t b) {
  static_assert(kSlots > 8);
  BATON_BF16_MMA(16, "{%8,%9,%10,%11}, %12");
  BATON_BF16_MMA(32, "{%16,%17,%18,%19}, %20");
  BATON_BF16_MMA(64, "{%32,%33,%34,%35}, %36");
  BATON_BF16_MMA(96, "{%48,%49,%50,%51}, %52");
  BATON_BF16_MMA(128, "{%64,%65,%66,%67}, %68");
}

#elif __CUDA_ARCH__ >= 890

// sums[16x8] += a[16x32] * b[32x8].
__device__ inline void Fp8WarpMma(float* sums, const uint32_t (&a)[4],
                                  const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#else

// The same without FP8 tensor cores: the odd bytes, then the even ones, are
// widened to bfloat16, which is exact.
__device__ inline void Fp8WarpMma(float* sums, const uint32_t (&a)[4],
                                  const uint32_t* b) {
#pragma unroll
  for (int shift = 0; shift <= 8; shift += 8) {
    const auto widen = [&](uint32_t codes) {
      constexpr uint32_t kTwoTo120 = 0x7b807b80;
      codes <<= shift;
      return MultiplyPairs(
          MaskAndSet(codes, 0x80008000, codes >> 4 & 0x07f007f0), kTwoTo120);
    };
    const uint32_t inputs[] = {widen(b[0]), widen(b[1])};
    WarpMma(sums, {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])}, inputs);
  }
}

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_MMA_CUH_
