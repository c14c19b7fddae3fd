// One step of an expert product: 64 lines of weights by up to 256 slots, on a
// group of four warps. Each warp holds its 16 lines' sums as a row of WarpMma
// results.
#ifndef BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_
#define BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_

#include <cstdint>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda {

inline constexpr int kMaxTileSlots = 256;
// A step takes a multiple of this many slots.
inline constexpr int kSlotGranule = 32;
using TileSums = float[kMaxTileSlots / 2];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The descriptors come first, so that the sums have the same numbers at every
// width.
#define BATON_SUMS_4(i) \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define BATON_SUMS_16(i)                                     \
  BATON_SUMS_4(i), BATON_SUMS_4(i + 4), BATON_SUMS_4(i + 8), \
      BATON_SUMS_4(i + 12)
#define BATON_OUT_32 BATON_SUMS_16(0)
#define BATON_OUT_64 BATON_OUT_32, BATON_SUMS_16(16)
#define BATON_OUT_96 BATON_OUT_64, BATON_SUMS_16(32)
#define BATON_OUT_128 BATON_OUT_96, BATON_SUMS_16(48)
#define BATON_OUT_160 BATON_OUT_128, BATON_SUMS_16(64)
#define BATON_OUT_192 BATON_OUT_160, BATON_SUMS_16(80)
#define BATON_OUT_224 BATON_OUT_192, BATON_SUMS_16(96)
#define BATON_OUT_256 BATON_OUT_224, BATON_SUMS_16(112)
#define BATON_NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define BATON_NAMES_64 \
  BATON_NAMES_32       \
  ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define BATON_NAMES_96 \
  BATON_NAMES_64       \
  ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define BATON_NAMES_128 \
  BATON_NAMES_96        \
  ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define BATON_NAMES_160 \
  BATON_NAMES_128       \
  ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"
#define BATON_NAMES_192 \
  BATON_NAMES_160       \
  ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define BATON_NAMES_224                         \
  BATON_NAMES_192                               \
  ",%98,%99,%100,%101,%102,%103,%104,%105,%106" \
  ",%107,%108,%109,%110,%111,%112,%113"
#define BATON_NAMES_256                      \
  BATON_NAMES_224                            \
  ",%114,%115,%116,%117,%118,%119,%120,%121" \
  ",%122,%123,%124,%125,%126,%127,%128,%129"
#define BATON_MMA(n)                                             \
  if constexpr (kSlots == n) {                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n          \
                 "k16.f32.bf16.bf16 "                            \
                 "{" BATON_NAMES_##n "}, %0, %1, 1, 1, 1, 0, 0;" \
                 : "+l"(a), "+l"(b), BATON_OUT_##n);             \
  }

// sums[64 x kSlots] += a[64x16] * b[kSlots x 16]^T.
template <int kSlots>
__device__ inline void WideWarpgroupMma(TileSums& sums, uint64_t a,
                                        uint64_t b) {
  BATON_MMA(32)
  BATON_MMA(64)
  BATON_MMA(96)
  BATON_MMA(128)
  BATON_MMA(160)
  BATON_MMA(192)
  BATON_MMA(224)
  BATON_MMA(256)
}

// `weights` is the address of the whole panel's lines.
template <int kSlots>
__device__ inline void MultiplyStep(TileSums& sums, uint32_t weights,
                                    uint32_t inputs) {
  const uint32_t own =
      weights + threadIdx.x / (4 * kWarpSize) * 64 * kLineBytes;
  auto& used = reinterpret_cast<float(&)[kSlots / 2]>(sums);
  Pin(used);
  BeginWarpgroupMma();
#pragma unroll
  for (int offset = 0; offset < kLineBytes; offset += 2 * kChunkBytes) {
    WideWarpgroupMma<kSlots>(sums, PanelDescriptor(own + offset),
                             PanelDescriptor(inputs + offset));
  }
  CommitWarpgroupMma();
  AwaitWarpgroupMma();
  Pin(used);
}

#else

template <int kSlots>
__device__ inline void MultiplyStep(TileSums& sums, uint32_t weights,
                                    uint32_t inputs) {
  const int lane = threadIdx.x % kWarpSize;
  const int line = threadIdx.x / kWarpSize * 16 + lane % 16;
  // Four chunks make two tensor-core steps.
#pragma unroll 1
  for (int chunk = 0; chunk < kLineChunks; chunk += 4) {
    uint32_t first[4];
    uint32_t second[4];
    LoadMatrices(first, weights + OffsetInLines(line, chunk + lane / 16));
    LoadMatrices(second, weights + OffsetInLines(line, chunk + 2 + lane / 16));
    const uint32_t own = inputs + OffsetInLines(lane % 8, chunk + lane / 8);
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 8) {
      uint32_t values[4];
      LoadMatrices(values, own + slot * kLineBytes);
      WarpMma(&sums[slot / 2], first, &values[0]);
      WarpMma(&sums[slot / 2], second, &values[2]);
    }
  }
  FinishSharedLoads();
}

#endif

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_EXPERTS_MULTIPLY_STEP_CUH_
