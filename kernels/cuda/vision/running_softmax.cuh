// What both attention kernels do between and after their products. A warp has
// 16 queries. Score or sum i of a lane belongs to query lane / 4 + i / 2 % 2 *
// 8, and to key or element i / 4 * 8 + lane % 4 * 2 + i % 2.
#ifndef BATON_KERNELS_CUDA_VISION_RUNNING_SOFTMAX_CUH_
#define BATON_KERNELS_CUDA_VISION_RUNNING_SOFTMAX_CUH_

#include <cstdint>
#include <numbers>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/patch_rules.h"

namespace baton::kernels::cuda::vision {

struct Attention {
  Attention(const PatchHeads& heads, float scale, const Clip& clip, Rows out,
            int tile_queries)
      : heads(heads),
        scale_log2(scale * std::numbers::log2e_v<float>),
        clip(clip),
        out(out),
        tiles(CeilDiv(heads.grid.patches(), tile_queries)) {}

  __device__ const BFloat16* Head(int head) const {
    return static_cast<const BFloat16*>(heads.data) +
           head * heads.head_elements();
  }

  PatchHeads heads;
  float scale_log2;
  Clip clip;
  Rows out;
  int tiles;  // Of queries, in a head. A block takes one.
};

template <int kKeys, int kDim>
struct RunningSoftmax {
  // Turns a tile's scores, of which the first `keys` count, into the weights
  // for its values, as the left operands of products over 16 keys each.
  __device__ void Weigh(float (&scores)[kKeys / 2], int keys, float scale_log2,
                        uint32_t (&weights)[kKeys / 4]) {
    if (keys < kKeys) {
      const int left = keys - static_cast<int>(threadIdx.x % 4) * 2;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        if (i / 4 * 8 + i % 2 >= left) scores[i] = -INFINITY;
      }
    }
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      float most = -INFINITY;
#pragma unroll
      for (int i = 2 * q; i < kKeys / 2; i += 4) {
        most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
      }
      most = fmaxf(largest[q], ReduceLanes(most, Max{}, 4) * scale_log2);
      const float rescale = Exp2(largest[q] - most);
      largest[q] = most;
      float total = 0;
#pragma unroll
      for (int i = 2 * q; i < kKeys / 2; i += 4) {
        const float low = Exp2(fmaf(scores[i], scale_log2, -most));
        const float high = Exp2(fmaf(scores[i + 1], scale_log2, -most));
        total += low + high;
        weights[i / 2] = PackPair(low, high);
      }
      totals[q] = fmaf(totals[q], rescale, total);
#pragma unroll
      for (int i = 2 * q; i < kDim / 2; i += 4) {
        sums[i] *= rescale;
        sums[i + 1] *= rescale;
      }
    }
  }

  // `first` is the warp's first query.
  __device__ void Store(const Attention& problem, int head, int first) const {
    const int dim = problem.heads.head_dim;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const float scale = __fdividef(1, ReduceLanes(totals[q], Sum{}, 4));
      const int row = first + threadIdx.x % kWarpSize / 4 + 8 * q;
      BFloat16* to = RowOf(problem.out, row) + head * dim;
#pragma unroll
      for (int i = 2 * q; i < kDim / 2; i += 4) {
        const int col = i / 4 * 8 + threadIdx.x % 4 * 2;
        if (row >= problem.out.rows || col >= dim) continue;
        *reinterpret_cast<uint32_t*>(to + col) =
            PackPair(Clipped(sums[i] * scale, problem.clip),
                     Clipped(sums[i + 1] * scale, problem.clip));
      }
    }
  }

  float sums[kDim / 2] = {};
  float largest[2] = {-INFINITY, -INFINITY};  // Times scale_log2.
  float totals[2] = {};                       // Spread over four lanes.
};

}  // namespace baton::kernels::cuda::vision

#endif  // BATON_KERNELS_CUDA_VISION_RUNNING_SOFTMAX_CUH_
