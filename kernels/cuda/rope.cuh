// The one definition of a head's norm and rotation.
#ifndef BATON_KERNELS_CUDA_ROPE_CUH_
#define BATON_KERNELS_CUDA_ROPE_CUH_

#include <cstdint>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/kv_cache.h"

namespace baton::kernels::cuda {

// The consecutive lanes that share a head.
constexpr int LanesOfHead(int head_dim) { return head_dim / 2 / kChunk; }

// With a `rotary_dim` that is not 0, as HeadRope wants.
inline RopeArgs Resolved(RopeArgs args, const KvCache& cache) {
  if (args.rotary_dim == 0) args.rotary_dim = cache.head_dim;
  return args;
}

// One thread's two chunks of a head: partners in the rotation, or else two that
// are not rotated. Call the methods in their order here. From Fetch on, they
// may be repeated for other heads of the same kind and row.
class HeadRope {
 public:
  // `head` counts through a row's queries, keys and values. Reads only weights.
  __device__ HeadRope(const RopeArgs& args, int kv_heads, int head_dim,
                      int head)
      : args_(args), head_dim_(head_dim) {
    const bool is_value = head >= args.q_heads + kv_heads;
    const int half = args.rotary_dim / 2;
    const bool spans = args.pairs_span_head;
    col_ = threadIdx.x % LanesOfHead(head_dim) * kChunk;
    const bool turns = col_ < half;
    low_col = turns || spans ? col_ : half + col_;
    high_col = col_ + (turns && !spans ? half : head_dim / 2);
    source_ =
        is_value && args.projected == Projected::kKeys ? head - kv_heads : head;
    rotates_ = turns && !is_value;

    const float* norm = is_value              ? nullptr
                        : head < args.q_heads ? args.q_norm
                                              : args.k_norm;
    weighs_ = norm != nullptr;
    norms_ = weighs_ || (is_value && args.norm_values);
    if (weighs_) {
      low_weights_ = LoadChunk(norm + low_col);
      high_weights_ = LoadChunk(norm + high_col);
    }
  }

  // Reads only weights.
  __device__ void LoadRotation(int position) {
    if (!rotates_) return;
    const float* rotation =
        args_.rotations + int64_t{position} * args_.rotary_dim + col_;
    cos_ = LoadChunk(rotation);
    sin_ = LoadChunk(rotation + args_.rotary_dim / 2);
  }

  __device__ BFloat16* Source(int row) const {
    return RowOf(args_.qkv, row) + source_ * head_dim_;
  }

  // The thread's two chunks, as they are in memory.
  struct Input {
    uint4 low;
    uint4 high;
  };

  __device__ Input Fetch(const BFloat16* head) const {
    return {*reinterpret_cast<const uint4*>(head + low_col),
            *reinterpret_cast<const uint4*>(head + high_col)};
  }

  __device__ void Take(Input input) {
    low = LoadChunk(reinterpret_cast<const BFloat16*>(&input.low));
    high = LoadChunk(reinterpret_cast<const BFloat16*>(&input.high));
  }

  // By a whole warp.
  __device__ void Apply() {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      squares =
          fmaf(high.at[i], high.at[i], fmaf(low.at[i], low.at[i], squares));
    }
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= LanesOfHead(head_dim_)) break;
      squares += __shfl_xor_sync(kWholeWarp, squares, distance);
    }
    if (norms_) {
      Scale(rsqrtf(__fadd_rn(squares / head_dim_, args_.norm_eps)));
    }
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (weighs_) {
        low.at[i] = __fmul_rn(low.at[i], low_weights_.at[i]);
        high.at[i] = __fmul_rn(high.at[i], high_weights_.at[i]);
      }
      if (rotates_) {
        const float a = low.at[i];
        const float b = high.at[i];
        low.at[i] = fmaf(a, cos_.at[i], -b * sin_.at[i]);
        high.at[i] = fmaf(b, cos_.at[i], a * sin_.at[i]);
      }
    }
  }

  __device__ void Store(BFloat16* head) const {
    StoreChunk(head + low_col, low);
    StoreChunk(head + high_col, high);
  }

  int low_col;
  int high_col;
  Floats low;
  Floats high;

 private:
  __device__ void Scale(float scale) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      low.at[i] = __fmul_rn(low.at[i], scale);
      high.at[i] = __fmul_rn(high.at[i], scale);
    }
  }

  const RopeArgs& args_;
  const int head_dim_;
  int col_;
  int source_;
  bool norms_;
  bool weighs_;
  bool rotates_;
  Floats low_weights_ = {};
  Floats high_weights_ = {};
  Floats cos_ = {};
  Floats sin_ = {};
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ROPE_CUH_
