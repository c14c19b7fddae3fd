// The steps of quantised products, which define their bits: 64 lines of weights
// by kSlots slots, on a group of four warps. Addresses are in shared memory.
#ifndef BATON_KERNELS_CUDA_QUANTIZED_STEPS_CUH_
#define BATON_KERNELS_CUDA_QUANTIZED_STEPS_CUH_

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized/mma.cuh"

namespace baton::kernels::cuda {

inline constexpr int kGroupThreads = 4 * kWarpSize;

__device__ inline uint32_t LoadSharedWord(uint32_t from) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
}

__device__ inline float2 LoadSharedFloats(uint32_t from) {
  float2 pair;
  asm volatile("ld.shared.v2.f32 {%0,%1}, [%2];"
               : "=f"(pair.x), "=f"(pair.y)
               : "r"(from)
               : "memory");
  return pair;
}

// Sets parts[i] to the unscaled sums of step i. The steps' lines lie
// `weight_stride` bytes apart, and their inputs side by side.
template <int kSlots, int kSteps>
__device__ inline void MultiplyFp8(float (&parts)[kSteps][kSlots / 2],
                                   uint32_t weights, int weight_stride,
                                   uint32_t inputs) {
  constexpr int kInputBytes = kSlots * kLineBytes;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const Descriptors of_weights(weights);
  const Descriptors of_inputs(inputs);
#pragma unroll
  for (auto& part : parts) Pin(part);
  BeginWarpgroupMma();
#pragma unroll
  for (int offset = 0; offset < kLineBytes; offset += 2 * kChunkBytes) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const uint64_t a = of_weights.At(i * weight_stride + offset);
      const uint64_t b = of_inputs.At(i * kInputBytes + offset);
      if (offset == 0) {
        Fp8WarpgroupMma<kSlots, false>(parts[i], a, b);
      } else {
        Fp8WarpgroupMma<kSlots, true>(parts[i], a, b);
      }
    }
  }
  CommitWarpgroupMma();
  AwaitWarpgroupMma();
#pragma unroll
  for (auto& part : parts) Pin(part);
#else
  const int lane = threadIdx.x % kWarpSize;
  const int line = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane % 16;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
#pragma unroll
    for (float& sum : parts[i]) sum = 0;
    const uint32_t lines = weights + i * weight_stride;
    // Four chunks make two tensor-core steps.
#pragma unroll 1
    for (int chunk = 0; chunk < kLineChunks; chunk += 4) {
      uint32_t first[4];
      uint32_t second[4];
      LoadMatrices(first, lines + OffsetInLines(line, chunk + lane / 16));
      LoadMatrices(second, lines + OffsetInLines(line, chunk + 2 + lane / 16));
      const uint32_t own =
          inputs + i * kInputBytes + OffsetInLines(lane % 8, chunk + lane / 8);
#pragma unroll
      for (int slot = 0; slot < kSlots; slot += 8) {
        uint32_t values[4];
        LoadMatrices(values, own + slot * kLineBytes);
        Fp8WarpMma(&parts[i][slot / 2], first, &values[0]);
        Fp8WarpMma(&parts[i][slot / 2], second, &values[2]);
      }
    }
  }
#endif
}

// Of a lane's two lines. `scales` has a float for each 8 lines, and `line` is
// the warp's first.
__device__ inline float2 LoadLineScales(uint32_t scales, int line) {
  return LoadSharedFloats(scales + line / 8 * sizeof(float));
}

// Adds one step's `part` to `sums`. `input_scales` has a float for each slot.
template <int kSlots>
__device__ inline void AddScaled(float* sums, const float (&part)[kSlots / 2],
                                 float2 of_lines, uint32_t input_scales) {
#pragma unroll
  for (int i = 0; i < kSlots / 2; i += 4) {
    const float2 of_slots =
        LoadSharedFloats(input_scales + (i + threadIdx.x % 4) * sizeof(float2));
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float scale = __fmul_rn(j < 2 ? of_lines.x : of_lines.y,
                                    j % 2 == 0 ? of_slots.x : of_slots.y);
      sums[i + j] = fmaf(part[i + j], scale, sums[i + j]);
    }
  }
}

// A lane's share of a panel's step as bfloat16: the `a` of 8 WarpMma steps.
using Unpacked = uint32_t[32];

template <Encoding kEncoding>
__device__ inline void UnpackFourBits(uint32_t step, Unpacked& weights) {
  const uint32_t own =
      step + (threadIdx.x + threadIdx.x / kWarpSize * kWarpSize) * kChunkBytes;
  const uint4 chunks[] = {LoadShared(own),
                          LoadShared(own + kWarpSize * kChunkBytes)};
  const uint32_t stored =
      LoadSharedWord(step + kFourBitCodeBytes + threadIdx.x * sizeof(uint32_t));
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const uint32_t scales =
        kEncoding == Encoding::kNvFp4 ? BytesToScales(stored, i / 8) : stored;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4& chunk = chunks[half];
      const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
      const uint32_t scale =
          __byte_perm(scales, 0, half == 0 ? 0x1010 : 0x3232);
      weights[2 * i + half] = kEncoding == Encoding::kInt4
                                  ? Int4Pair(words[i / 4], i % 4, scale)
                                  : Fp4Pair(words[i / 4], i % 4, scale);
    }
  }
}

// In these three, the step's second 64 inputs lie `input_stride` bytes after
// its first. All give the same bits.
template <int kSlots>
__device__ inline void MultiplyByWarps(float* sums, const Unpacked& weights,
                                       uint32_t inputs, int input_stride) {
  const int lane = threadIdx.x % kWarpSize;
  const auto* fragments = reinterpret_cast<const uint32_t(*)[4]>(weights);
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const uint32_t own = inputs + i / 4 * input_stride +
                         OffsetInLines(lane % 8, i % 4 * 2 + lane / 8);
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 8) {
      uint32_t values[4];
      LoadMatrices(values, own + slot * kLineBytes);
      WarpMma(&sums[slot / 2], fragments[i], &values[0]);
      WarpMma(&sums[slot / 2], fragments[i + 1], &values[2]);
    }
  }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int kSlots>
__device__ inline void MultiplyByWarpgroup(float* sums, Unpacked& weights,
                                           uint32_t inputs, int input_stride) {
  const Descriptors of_inputs(inputs);
  auto& used = *reinterpret_cast<float(*)[kSlots / 2]>(sums);
  Pin(used);
  Pin(weights);
  BeginWarpgroupMma();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    WarpgroupMmaFromRegisters<kSlots, /*kByRows=*/false>(
        sums, &weights[4 * i],
        of_inputs.At(i / 4 * input_stride + i % 4 * 2 * kChunkBytes));
  }
  CommitWarpgroupMma();
  AwaitWarpgroupMma();
  Pin(used);
  Pin(weights);
}
#endif

template <int kSlots>
__device__ inline void MultiplyUnpacked(float* sums, Unpacked& weights,
                                        uint32_t inputs, int input_stride) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // A warp's own products overlap its unpacking, which pays for the fewest
  // slots.
  if constexpr (kSlots > 8) {
    MultiplyByWarpgroup<kSlots>(sums, weights, inputs, input_stride);
  } else {
    MultiplyByWarps<kSlots>(sums, weights, inputs, input_stride);
  }
#else
  MultiplyByWarps<kSlots>(sums, weights, inputs, input_stride);
#endif
}

// What turns the sums of a lane's two lines into outputs.
struct LineFactors {
  __device__ float Finish(float sum, int half) const {
    return __fadd_rn(__fmul_rn(sum, scales[half]), biases[half]);
  }

  float scales[2] = {};
  float biases[2] = {};
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_QUANTIZED_STEPS_CUH_
