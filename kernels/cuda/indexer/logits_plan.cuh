// Shares a slice's logits evenly among the blocks of a launch. Every block
// works out the same list from the lengths on the device, so a launch sized for
// long sequences costs little when they are short.
#ifndef BATON_KERNELS_CUDA_INDEXER_LOGITS_PLAN_CUH_
#define BATON_KERNELS_CUDA_INDEXER_LOGITS_PLAN_CUH_

#include <cstdint>

#include "kernels/cuda/indexer/scan.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/indexer_ops.h"

namespace baton::kernels::cuda {

// Rows of one sequence that share a read of some tiles of its keys.
struct LogitsItem {
  int seat;
  int row;  // Counted from the slice's first.
  int rows;
  int length;  // The last row's position, plus one.
  int first_tile;
  int tiles;
};

struct LogitsGrain {
  int group_rows;    // The most in an item.
  int product_rows;  // That one tensor-core product serves.
  int tile_keys;
};

// Lives in shared memory. The whole block makes each call.
class LogitsPlan {
 public:
  // Calls visit(item) for each item of this block.
  template <typename Visit>
  __device__ void ForEachItem(const Batch& batch, const IndexSlice& slice,
                              int top_k, const LogitsGrain& grain,
                              const Visit& visit) {
    List(batch, slice, top_k, grain);
    const int64_t total = ends_[slice.rows - 1];
    const int64_t stop = total * (blockIdx.x + 1) / gridDim.x;
    for (int64_t at = total * blockIdx.x / gridDim.x; at < stop;) {
      const int row =
          FirstRow(slice.rows, [&](int i) { return ends_[i] > at; });
      const int64_t start = row == 0 ? 0 : ends_[row - 1];
      LogitsItem item = GroupAt(row, slice.rows, grain);
      // A tile goes to the block in whose share it starts.
      const int cost = TileCost(item.rows, grain);
      item.first_tile = CeilDiv(static_cast<int>(at - start), cost);
      at = min(stop, ends_[row]);
      item.tiles =
          CeilDiv(static_cast<int>(at - start), cost) - item.first_tile;
      if (item.tiles > 0) visit(item);
    }
  }

 private:
  // Fetching a tile takes about as long as this many products with it.
  static constexpr int kFetchCost = 3;

  __device__ static int TileCost(int rows, const LogitsGrain& grain) {
    const int products = CeilDiv(rows, grain.product_rows);
    return products > kFetchCost ? products : kFetchCost;
  }

  // The first row below `rows` from which on `holds` does.
  template <typename Predicate>
  __device__ static int FirstRow(int rows, const Predicate& holds) {
    int low = 0;
    for (int high = rows - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (holds(middle)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  __device__ LogitsItem GroupAt(int row, int slice_rows,
                                const LogitsGrain& grain) const {
    const int most = min(grain.group_rows, slice_rows - row);
    int rows = 1;
    while (rows < most && seats_[row + rows] == seats_[row]) ++rows;
    return {seats_[row], row, rows, positions_[row] + rows};
  }

  __device__ void List(const Batch& batch, const IndexSlice& slice, int top_k,
                       const LogitsGrain& grain) {
    for (int row = threadIdx.x; row < slice.rows; row += blockDim.x) {
      seats_[row] = batch.row_seats[slice.first_row + row];
      positions_[row] = batch.row_positions[slice.first_row + row];
    }
    __syncthreads();
    int64_t before = 0;
    for (int base = 0; base < slice.rows; base += blockDim.x) {
      const int row = base + threadIdx.x;
      int64_t cost = 0;
      if (row < slice.rows && seats_[row] >= 0) {
        const int first =
            FirstRow(row + 1, [&](int i) { return seats_[i] == seats_[row]; });
        const LogitsItem group = GroupAt(row, slice.rows, grain);
        if ((row - first) % grain.group_rows == 0 &&
            group.length - batch.first_key > top_k) {
          cost = CeilDiv(group.length, grain.tile_keys) *
                 TileCost(group.rows, grain);
        }
      }
      const Scanned<int64_t> sums = ScanBlock(cost, warp_costs_);
      if (row < slice.rows) ends_[row] = before + sums.before + cost;
      before += sums.total;
      __syncthreads();
    }
  }

  int seats_[IndexSlice::kMaxRows];
  int positions_[IndexSlice::kMaxRows];
  // The cost of all groups that start at or before each row.
  int64_t ends_[IndexSlice::kMaxRows];
  int64_t warp_costs_[kWarpSize];
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_LOGITS_PLAN_CUH_
