// Making chunks of bfloat16 from FP8, and from tensor-core results.
#ifndef BATON_KERNELS_CUDA_LATENT_CHUNKS_CUH_
#define BATON_KERNELS_CUDA_LATENT_CHUNKS_CUH_

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"

namespace baton::kernels::cuda {

// Widens and scales E4M3, exactly. A byte's fields, moved to their places in a
// bfloat16, mean its value over 2^120, denormals included; one multiplication
// undoes that and applies the scale. A scale of 0 makes zeros of any bytes.
class Fp8Widener {
 public:
  // `scale` is from LatentScale.
  __device__ explicit Fp8Widener(float scale)
      : factors_(PackPair(scale * 0x1p120f, scale * 0x1p120f)) {}

  __device__ uint4 operator()(uint32_t low, uint32_t high) const {
    return {Pair<0x9180>(low), Pair<0xb3a2>(low), Pair<0x9180>(high),
            Pair<0xb3a2>(high)};
  }

 private:
  // kPick sign-extends two of the bytes.
  template <int kPick>
  __device__ uint32_t Pair(uint32_t bytes) const {
    uint32_t pair;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(bytes), "n"(kPick));
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(pair)
        : "r"(pair * 16 & 0x87f087f0), "r"(factors_), "r"(0));
    return pair;
  }

  uint32_t factors_;
};

// Each of four neighbouring lanes has one pair from each of four chunks, as a
// product leaves them. Gives the i-th of those lanes the whole of chunk i.
__device__ inline uint4 GatherChunk(uint32_t (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const uint32_t other =
          __shfl_xor_sync(kWholeWarp, upper ? pairs[i] : pairs[i + bit], bit);
      pairs[i] = upper ? other : pairs[i];
      pairs[i + bit] = upper ? pairs[i + bit] : other;
    }
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_LATENT_CHUNKS_CUH_
