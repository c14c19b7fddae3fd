// Reading, writing and rounding bfloat16 activations.
#ifndef BATON_KERNELS_CUDA_ELEMENTS_CUH_
#define BATON_KERNELS_CUDA_ELEMENTS_CUH_

#include <cstdint>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/runtime.h"
#include "kernels/gelu.h"

namespace baton::kernels::cuda {

using BFloat16 = uint16_t;  // The bits.

template <typename T = BFloat16>
__device__ inline T* RowOf(const Rows& rows, int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

// By a whole block. A negative `row` gives zeros.
__device__ inline void CopyRow(const Rows& from, int row, const Rows& to,
                               int to_row) {
  const auto* source = reinterpret_cast<const uint4*>(RowOf(from, row));
  auto* target = reinterpret_cast<uint4*>(RowOf(to, to_row));
  for (int i = threadIdx.x; i < to.cols / kChunk; i += blockDim.x) {
    target[i] = row < 0 ? uint4{} : source[i];
  }
}

__device__ inline BFloat16 ToBFloat16(float value) {
  return static_cast<BFloat16>(PackPair(value, 0));
}

__device__ inline float Rounded(float value) {
  return __uint_as_float(PackPair(0, value));
}

// `out` is bfloat16 or float32.
__device__ inline void StoreElement(const Rows& out, int row, int col,
                                    float value) {
  if (out.dtype == DType::kFloat32) {
    RowOf<float>(out, row)[col] = value;
  } else {
    RowOf(out, row)[col] = ToBFloat16(value);
  }
}

// A chunk of elements, widened.
struct Floats {
  float at[kChunk];
};

__device__ inline Floats LoadChunk(const BFloat16* from) {
  const uint4 bits = *reinterpret_cast<const uint4*>(from);
  const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
  Floats values;
#pragma unroll
  for (int i = 0; i < kChunk / 2; ++i) {
    values.at[2 * i] = __uint_as_float(pairs[i] << 16);
    values.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000);
  }
  return values;
}

__device__ inline Floats LoadChunk(const float* from) {
  const float4 a = reinterpret_cast<const float4*>(from)[0];
  const float4 b = reinterpret_cast<const float4*>(from)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline void StoreChunk(BFloat16* to, const Floats& values) {
  const float* v = values.at;
  *reinterpret_cast<uint4*>(to) = {PackPair(v[0], v[1]), PackPair(v[2], v[3]),
                                   PackPair(v[4], v[5]), PackPair(v[6], v[7])};
}

// The one definition of the gated activation, fused or not. It compares and
// selects, since fminf would drop a NaN.
__device__ inline float Gate(const Gating& gating, float gate, float up) {
  const auto sigmoid_weighted = [&](float slope) {
    return __fdividef(gate, __fadd_rn(1, __expf(-__fmul_rn(slope, gate))));
  };
  if (gating.gelu) {
    return __fmul_rn(
        sigmoid_weighted(fmaf(__fmul_rn(gate, gate), kGeluCubic, kGeluLinear)),
        up);
  }
  gate = gate > gating.limit ? gating.limit : gate;
  up = fabsf(up) > gating.limit ? copysignf(gating.limit, up) : up;
  return __fmul_rn(sigmoid_weighted(gating.alpha),
                   __fadd_rn(up, gating.up_offset));
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ELEMENTS_CUH_
