// Finishes, norms and rotates heads, and lays them out for attention. A block
// takes eight patches, and each of its warps every eighth head: four lanes to a
// patch, each with two elements of every chunk, so that a warp writes one 8x8
// block at a time.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vision/kernels.h"
#include "kernels/patch_rules.h"

namespace baton::kernels::cuda::vision {
namespace {

constexpr int kWarps = 8;
constexpr int kPatches = PatchHeads::kSliceStep;

template <int kDim>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    StoreHeadsKernel(const __grid_constant__ StoreHeadsArgs args, int first,
                     PatchHeads heads) {
  constexpr int kChunks = kDim / kChunk;
  constexpr int kStride = kDim + 8;  // Spreads the patches over the banks.
  __shared__ float cosines[kPatches][kStride];
  __shared__ float sines[kPatches][kStride];
  __shared__ int partners[kDim];
  __shared__ float unturned[kWarps][kPatches][kStride];
  EnterKernel();
  const int dim = heads.head_dim;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int first_row = blockIdx.x * kPatches;
  const PatchPlace place = PlaceOf(heads.grid, first + first_row + warp);
  for (int i = lane; i < dim; i += kWarpSize) {
    sincosf(AngleOf(args.turns[i], place), &sines[warp][i], &cosines[warp][i]);
    if (warp == 0) partners[i] = args.turns[i].partner;
  }
  __syncthreads();

  const int patch = lane / 4;
  const int pair = lane % 4 * 2;
  const bool exists = first_row + patch < args.qkv.rows;
  float* mine = unturned[warp][patch];
  for (int head = warp; head < heads.heads(); head += kWarps) {
    const int role = RoleOf(heads, head);
    const BFloat16* from = RowOf(args.qkv, first_row + patch) + head * dim;
    uint32_t bits[kChunks];
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const int i = c * kChunk + pair;
      bits[c] =
          exists && i < dim ? *reinterpret_cast<const uint32_t*>(from + i) : 0;
    }
    const Clip clip = args.clips[role];
    float2 values[kChunks] = {};
    float squares = 0;
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const int i = c * kChunk + pair;
      if (!exists || i >= dim) continue;
      float2 bias = {};
      if (args.bias != nullptr) {
        bias = *reinterpret_cast<const float2*>(args.bias + head * dim + i);
      }
      values[c] = {
          Clipped(__uint_as_float(bits[c] << 16) + bias.x, clip),
          Clipped(__uint_as_float(bits[c] & 0xffff0000) + bias.y, clip)};
      squares += values[c].x * values[c].x + values[c].y * values[c].y;
    }

    const Norm& norm = args.norms[role];
    if (norm.kind != Norm::Kind::kNone) {
      squares = ReduceLanes(squares, Sum{}, 4);
      const float scale = exists ? rsqrtf(squares / dim + norm.eps) : 0;
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        const int i = c * kChunk + pair;
        float2 weight = {1, 1};
        if (norm.weight != nullptr && i < dim) {
          weight = *reinterpret_cast<const float2*>(norm.weight + i);
        }
        values[c].x *= scale * weight.x;
        values[c].y *= scale * weight.y;
      }
    }

    if (role != 2) {
      __syncwarp();
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        mine[c * kChunk + pair] = values[c].x;
        mine[c * kChunk + pair + 1] = values[c].y;
      }
      __syncwarp();
      const auto turned = [&](float value, int i) {
        return value * cosines[patch][i] + mine[partners[i]] * sines[patch][i];
      };
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        const int i = c * kChunk + pair;
        if (i < dim) {
          values[c] = {turned(values[c].x, i), turned(values[c].y, i + 1)};
        }
      }
    }

    auto* to = reinterpret_cast<uint32_t*>(static_cast<BFloat16*>(heads.data) +
                                           head * heads.head_elements() +
                                           int64_t{first + first_row} * kDim);
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      to[c * kWarpSize + lane] = PackPair(values[c].x, values[c].y);
    }
  }
}

}  // namespace

cudaError_t LaunchStoreHeads(const Queue& queue, const StoreHeadsArgs& args,
                             int32_t first, const PatchHeads& heads) {
  static_assert(kWarps == kPatches);
  // The last slice also clears the padding.
  const bool last = first + args.qkv.rows == heads.grid.patches();
  const int rows = last ? heads.padded_patches() - first : args.qkv.rows;
  const Grid grid = {rows / kPatches, kWarps * kWarpSize};
  switch (heads.padded_dim()) {
    case 64:
      return Launch<StoreHeadsKernel<64>>(queue, grid, args, first, heads);
    case 80:
      return Launch<StoreHeadsKernel<80>>(queue, grid, args, first, heads);
    default:
      return Launch<StoreHeadsKernel<128>>(queue, grid, args, first, heads);
  }
}

}  // namespace baton::kernels::cuda::vision
