// The dot products of a warp's 16 keys, held in registers, with 64 queries in
// shared memory. A step is 32 bytes of every vector, in either format. On
// sm_90a the four warps of a warpgroup must multiply together.
#ifndef BATON_KERNELS_CUDA_INDEXER_LOGITS_TILE_CUH_
#define BATON_KERNELS_CUDA_INDEXER_LOGITS_TILE_CUH_

#include <cstdint>

#include "kernels/cuda/indexer/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda {

template <bool kFp8>
struct LogitsTile {
  static constexpr int kKeys = 16;
  static constexpr int kQueries = 64;
  static constexpr int kVectorBytes = kMaxIndexDim * (kFp8 ? 1 : 2);
  static constexpr int kChunks = kVectorBytes / kChunkBytes;
  static constexpr int kSteps = kChunks / 2;
  static constexpr int kKeyBytes = kKeys * kVectorBytes;
  static constexpr int kQueryBytes = kQueries * kVectorBytes;

  // One thread's share of each. The dots lie as a row of WarpMma results.
  using Keys = uint32_t[kSteps][4];
  using Dots = float[kQueries / 2];

  // Of a chunk among kVectors vectors, which lie in the panels of wgmma.cuh.
  template <int kVectors>
  __device__ static constexpr uint32_t Offset(unsigned vector, unsigned chunk) {
    return ((chunk / 8 * kVectors + vector) * 8 + (chunk ^ vector) % 8) *
           kChunkBytes;
  }

  // From a chunk's address to that of one so many vectors and chunks on.
  // Neither addition may carry, and the panels are aligned to 128 bytes.
  template <int kVectors>
  __device__ static uint32_t Moved(uint32_t address, unsigned vectors,
                                   unsigned chunks) {
    const uint32_t offset = Offset<kVectors>(vectors, chunks);
    return (address ^ offset % 128) + offset / 128 * 128;
  }

  // What this lane adds to the address of the keys for LoadKeys.
  __device__ static uint32_t LaneKeys() {
    return Offset<kKeys>(threadIdx.x % 16, threadIdx.x / 16 % 2);
  }

  __device__ static void LoadKeys(Keys& keys, uint32_t address) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      LoadMatrices(keys[step], Moved<kKeys>(address, 0, 2 * step));
    }
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ static void PublishQueries() { PublishToWarpgroupMma(); }

  __device__ static void Multiply(Dots& dots, Keys& keys, uint32_t queries) {
    const uint64_t panel = PanelDescriptor(queries);
    BeginWarpgroupMma();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      // Addresses never carry into a descriptor's high word.
      const uint32_t low = static_cast<uint32_t>(panel) +
                           Offset<kQueries>(0, 2 * step) / kChunkBytes;
      Step(dots, keys[step], panel >> 32 << 32 | low, step > 0);
    }
    CommitWarpgroupMma();
    AwaitWarpgroupMma();
    Pin(dots);
  }

 private:
#define BATON_DOTS(i)                                                     \
  "+f"(dots[i]), "+f"(dots[i + 1]), "+f"(dots[i + 2]), "+f"(dots[i + 3]), \
      "+f"(dots[i + 4]), "+f"(dots[i + 5]), "+f"(dots[i + 6]),            \
      "+f"(dots[i + 7])
#define BATON_STEP(form, options)                                            \
  asm volatile(                                                              \
      "{ .reg .pred add; setp.ne.b32 add, %37, 0;\n"                         \
      "wgmma.mma_async.sync.aligned." form                                   \
      " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18," \
      "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"                \
      " {%32,%33,%34,%35}, %36, add, " options "; }"                         \
      : BATON_DOTS(0), BATON_DOTS(8), BATON_DOTS(16), BATON_DOTS(24)         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}))

  __device__ static void Step(Dots& dots, const uint32_t (&a)[4], uint64_t b,
                              bool add) {
    if constexpr (kFp8) {
      BATON_STEP("m64n64k32.f32.e4m3.e4m3", "1, 1");
    } else {
      BATON_STEP("m64n64k16.f32.bf16.bf16", "1, 1, 0");
    }
  }
#undef BATON_DOTS
#undef BATON_STEP

#else
  __device__ static void PublishQueries() {}

  __device__ static void Multiply(Dots& dots, Keys& keys, uint32_t queries) {
    const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (float& dot : dots) dot = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int query = 0; query < kQueries; query += 16) {
        uint32_t b[4];
        LoadMatrices(
            b, queries + Offset<kQueries>(query + lane / 16 * 8 + lane % 8,
                                          2 * step + lane / 8 % 2));
        Step(&dots[query / 2], keys[step], &b[0]);
        Step(&dots[query / 2 + 4], keys[step], &b[2]);
      }
    }
  }

 private:
  // The low or the high two of four finite FP8 codes, exactly, as bfloat16.
  __device__ static uint32_t Widen(uint32_t codes, bool high) {
    constexpr uint32_t kTwoToThe120 = 0x7b807b80;  // The biases' difference.
    const uint32_t spread = __byte_perm(codes, 0, high ? 0x3424 : 0x1404);
    uint32_t pair = (spread & 0x80008000) | (spread & 0x7f007f00) >> 4;
    asm("fma.rn.bf16x2 %0, %0, %1, %2;"
        : "+r"(pair)
        : "r"(kTwoToThe120), "r"(0));
    return pair;
  }

  __device__ static void Step(float* dots, const uint32_t (&a)[4],
                              const uint32_t* b) {
    if constexpr (kFp8) {
      // Widening reorders the elements of keys and queries in the same way.
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t wide_a[] = {
            Widen(a[2 * i], false), Widen(a[2 * i + 1], false),
            Widen(a[2 * i], true), Widen(a[2 * i + 1], true)};
        const uint32_t wide_b[] = {Widen(b[i], false), Widen(b[i], true)};
        WarpMma(dots, wide_a, wide_b);
      }
    } else {
      WarpMma(dots, a, b);
    }
  }
#endif
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_LOGITS_TILE_CUH_
