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

// sums[64 x kSlots] = a[64x32] * b[kSlots x 32]^T, plus the old sums if kAdd.
template <int kSlots, bool kAdd>
__device__ inline void Fp8WarpgroupMma(float* sums, uint64_t a, uint64_t b) {
  static_assert(IsMmaWidth(kSlots));
#define BATON_MMA(n, A, B, ADD, ...)                                           \
  if constexpr (kSlots == n) {                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n                        \
                 "k32.f32.e4m3.e4m3 {" BATON_NAMES_##n "}, " A ", " B ", " ADD \
                                                       ", 1, 1;"               \
                 : BATON_SUMS_##n                                              \
                 : "l"(a), "l"(b), "n"(int{kAdd}));                            \
  }
  BATON_WIDTHS(BATON_MMA)
#undef BATON_MMA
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
