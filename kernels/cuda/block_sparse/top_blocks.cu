// Exact top-k of block scores. A warp takes one row and head: it finds the k-th
// score bit by bit, and then lists the blocks that reach it.
#include "kernels/cuda/block_sparse/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 64;

// Scores as unsigned integers in the same order. Zero stands for no block.
class Ranks {
 public:
  __device__ Ranks(const float* scores, int count)
      : scores_(scores), count_(count) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held_[i] = Load(i * kWarpSize + Lane());
  }

  // Calls visit(block, rank) for 32 blocks at a time, in order.
  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i % 8 == 0 && i * kWarpSize >= count_) return;
      visit(i * kWarpSize + Lane(), held_[i]);
    }
    for (int first = kHeld * kWarpSize; first < count_; first += kWarpSize) {
      visit(first + Lane(), Load(first + Lane()));
    }
  }

  __device__ int CountFrom(uint32_t least) const {
    int count = 0;
    ForEach([&](int, uint32_t rank) { count += rank >= least; });
    return __reduce_add_sync(kWholeWarp, count);
  }

  __device__ static int Lane() { return threadIdx.x % kWarpSize; }

 private:
  static constexpr int kHeld = 32;  // In each lane's registers.

  __device__ uint32_t Load(int block) const {
    // The sum turns -0 into 0.
    const uint32_t bits =
        __float_as_uint(__fadd_rn(scores_[min(block, count_ - 1)], 0));
    return block >= count_ ? 0 : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  }

  const float* scores_;
  int count_;
  uint32_t held_[kHeld];
};

__device__ void ListWinners(const Ranks& ranks, int winners, int32_t* out) {
  uint32_t least = 0;
  for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
    const int count = ranks.CountFrom(least | bit);
    if (count >= winners) least |= bit;
    if (count == winners) break;
  }
  int ties = winners - ranks.CountFrom(least + 1);  // Still to be taken.
  const unsigned earlier_lanes = (1U << Ranks::Lane()) - 1;
  ranks.ForEach([&](int block, uint32_t rank) {
    const unsigned tied = __ballot_sync(kWholeWarp, rank == least);
    const bool wins =
        rank > least || (rank == least && __popc(tied & earlier_lanes) < ties);
    const unsigned winning = __ballot_sync(kWholeWarp, wins);
    if (wins) out[__popc(winning & earlier_lanes)] = block;
    out += __popc(winning);
    ties -= __popc(tied);
  });
}

__global__ void __launch_bounds__(kThreads)
    TopBlocksKernel(const __grid_constant__ SelectionArgs args) {
  EnterKernel();
  const auto line = static_cast<int>(GlobalThread() / kWarpSize);
  const int row = args.first_row + line / args.heads;
  if (row >= args.end_row) return;
  const BlockSelection& selection = args.selection;
  const int position = args.batch.row_positions[row];
  const int blocks =
      args.batch.row_seats[row] < 0 ? 0 : position / selection.block_size + 1;
  const int taken = min(blocks, selection.top_k);
  // The places that go by score. The others hold the last blocks.
  const int winners = blocks > taken ? taken - args.local_blocks : 0;
  int32_t* out = BlocksOf(selection, row, line % args.heads);
  for (int i = winners + Ranks::Lane(); i < selection.top_k; i += kWarpSize) {
    out[i] = i < taken ? blocks - taken + i : -1;
  }
  if (winners == 0) return;
  ListWinners(Ranks(args.scores + int64_t{line} * args.max_blocks,
                    blocks - args.local_blocks),
              winners, out);
}

}  // namespace

cudaError_t LaunchTopBlocks(const Queue& queue, const SelectionArgs& args) {
  const int64_t lines = int64_t{args.end_row - args.first_row} * args.heads;
  return Launch<TopBlocksKernel>(
      queue, {CeilDiv(lines * kWarpSize, kThreads), kThreads}, args);
}

}  // namespace baton::kernels::cuda
