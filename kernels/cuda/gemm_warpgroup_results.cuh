// What the warpgroup product does with a finished tile's sums. A thread has two
// rows of weights, eight apart, as in a row of WarpMma results.
#ifndef BATON_KERNELS_CUDA_GEMM_WARPGROUP_RESULTS_CUH_
#define BATON_KERNELS_CUDA_GEMM_WARPGROUP_RESULTS_CUH_

#include <cstdint>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gemm_warpgroup_plan.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/tensor_copy.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::warpgroup_gemm {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// As StoreMatrices, with each matrix transposed.
__device__ inline void StoreMatricesTransposed(uint32_t row,
                                               const uint32_t* from) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::
          "r"(row),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}

// The output of this thread's first row of weights.
__device__ inline int FirstOutput(const Product& product, Origin tile) {
  const int warp_row = tile.weight + threadIdx.x / kWarpSize * 16;
  return (product.gated ? warp_row / 2 : warp_row) +
         threadIdx.x % kWarpSize / 4;
}

template <int kSums>
__device__ inline void AddBias(const Product& product, Origin tile,
                               float (&sums)[kSums]) {
  const int cols = product.out.cols;
  const int first = min(FirstOutput(product, tile), cols - 1);
  const int second = product.gated ? first + cols : min(first + 8, cols - 1);
  const float bias[] = {product.bias[first], product.bias[second]};
#pragma unroll
  for (int i = 0; i < kSums; ++i) sums[i] += bias[i / 2 % 2];
}

// Eight lanes fill a sector, so these need not pass through shared memory.
template <int kSums>
__device__ inline void StoreFloats(const Product& product, Origin tile,
                                   const float (&sums)[kSums]) {
  const Rows& out = product.out;
  const int col = FirstOutput(product, tile);
  const int first_row = tile.input + threadIdx.x % 4 * 2;
  const int rows =
      min(product.x.rows - first_row, tile.half ? kSums : 2 * kSums);
  float* to = RowOf<float>(out, first_row) + col;
#pragma unroll
  for (int i = 0; i < kSums; i += 4) {
#pragma unroll
    for (int next = 0; next < 2; ++next) {
      if (2 * i + next < rows && col < out.cols) to[0] = sums[i + next];
      if (2 * i + next < rows && col + 8 < out.cols) to[8] = sums[i + next + 2];
      to += (next == 0 ? 1 : 7) * out.stride;
    }
  }
}

// The usual gate is worth its own code, from which constants drop the limits.
__device__ inline bool IsSilu(const Gating& gating) {
  constexpr Gating kSilu;
  return !gating.gelu && gating.alpha == kSilu.alpha &&
         gating.limit == kSilu.limit && __float_as_uint(gating.up_offset) == 0;
}

// Holds a warpgroup's sums as bfloat16, and sends them off a piece at a time.
// All of its threads make the same calls.
template <typename Tile>
class Results {
 public:
  __device__ Results(const Plan& plan, int group)
      : plan_(plan), group_(group) {}

  __device__ bool pending() const { return piece_ < Tile::kPieces; }

  __device__ void Take(Origin tile, const float (&sums)[Tile::kSums]) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      pairs_[i] = PackPair(sums[2 * i], sums[2 * i + 1]);
    }
    tile_ = tile;
    piece_ = 0;
  }

  // Through two buffers at `buffers`, in turn.
  __device__ void SendPiece(uint32_t buffers) {
    turn_ ^= 1;
    const uint32_t buffer = buffers + (2 * group_ + turn_) * kPieceBytes;
    Write(buffer);
    AwaitStoreSources();  // Frees the other buffer for the next piece.
    Publish();
    if (threadIdx.x % kGroupThreads == 0) Store(piece_, buffer);
    __syncwarp();
    ++piece_;
  }

  // Through `room` for the whole tile, and so without waiting between pieces.
  __device__ void SendLastTile(uint32_t room) {
    room += group_ * Tile::kPieces * kPieceBytes;
    const int pieces = tile_.half ? Tile::kPieces / 2 : Tile::kPieces;
    // Nothing hides this tile's work, so the usual kinds are unrolled.
    if (!plan_.product.gated) {
#pragma unroll
      for (int i = 0; i < Tile::kPieces; ++i) {
        WritePlain(&pairs_[i * kPiecePairs], room + i * kPieceBytes);
      }
    } else if (IsSilu(plan_.product.gating)) {
#pragma unroll
      for (int i = 0; i < Tile::kPieces; ++i) {
        WriteGated(&pairs_[i * kPiecePairs], {}, room + i * kPieceBytes);
      }
    } else {
#pragma unroll 1
      for (; piece_ < pieces; ++piece_) Write(room + piece_ * kPieceBytes);
    }
    Publish();
    if (threadIdx.x % kWarpSize != 0) return;
#pragma unroll 1
    for (int i = threadIdx.x / kWarpSize % 4; i < pieces; i += 4) {
      Store(i, room + i * kPieceBytes);
    }
    AwaitStoreSources();
  }

 private:
  static constexpr int kPairs = Tile::kSums / 2;
  static constexpr int kPiecePairs = kPairs / Tile::kPieces;

  __device__ void Publish() const {
    PublishToWarpgroupMma();
    MeetAt<kGroupThreads>(2 + group_);
  }

  __device__ void Store(int piece, uint32_t buffer) const {
    const int row = tile_.weight + group_ * kGroupRows;
    StoreBox(
        plan_.results,
        {plan_.product.gated ? row / 2 : row, tile_.input + piece * kPieceRows},
        buffer, BoxPolicy(/*once=*/!plan_.one_band));
  }

  __device__ void Write(uint32_t buffer) const {
    // An array that is indexed at run time would leave the registers.
    uint32_t piece[kPiecePairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (i < kPiecePairs || i / kPiecePairs == piece_) {
        piece[i % kPiecePairs] = pairs_[i];
      }
    }
    const Gating& gating = plan_.product.gating;
    if (!plan_.product.gated) {
      WritePlain(piece, buffer);
    } else if (IsSilu(gating)) {
      WriteGated(piece, {}, buffer);
    } else {
      WriteGated(piece, gating, buffer);
    }
  }

  __device__ static void WritePlain(const uint32_t* piece, uint32_t buffer) {
    const int lane = threadIdx.x % kWarpSize;
    const int chunk = threadIdx.x / kWarpSize % 4 * 2 + lane / 8 % 2;
    const uint32_t to = buffer + (lane / 16 * 8 + lane % 8) * kLineBytes +
                        (chunk ^ lane % 8) * kChunkBytes;
    StoreMatricesTransposed(to, &piece[0]);
    StoreMatricesTransposed(to + 16 * kLineBytes, &piece[4]);
  }

  __device__ static void WriteGated(const uint32_t* piece, const Gating& gating,
                                    uint32_t buffer) {
    const auto low = [](uint32_t pair) { return __uint_as_float(pair << 16); };
    const auto high = [](uint32_t pair) {
      return __uint_as_float(pair & 0xffff0000);
    };
    uint32_t gated[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t gate = piece[2 * i];
      const uint32_t up = piece[2 * i + 1];
      gated[i] = PackPair(Gate(gating, low(gate), low(up)),
                          Gate(gating, high(gate), high(up)));
    }
    const int lane = threadIdx.x % kWarpSize;
    const int chunk = threadIdx.x / kWarpSize % 4;
    StoreMatricesTransposed(
        buffer + lane * (kLineBytes / 2) + (chunk ^ lane / 2 % 4) * kChunkBytes,
        gated);
  }

  const Plan& plan_;
  const int group_;
  uint32_t pairs_[kPairs];
  Origin tile_ = {};
  int piece_ = Tile::kPieces;
  int turn_ = 0;
};

#endif

}  // namespace baton::kernels::cuda::warpgroup_gemm

#endif  // BATON_KERNELS_CUDA_GEMM_WARPGROUP_RESULTS_CUH_
