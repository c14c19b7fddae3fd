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

struct LogitsArgs {
  Batch batch;
  IndexerShape shape;
  IndexCache cache;
  IndexSlice slice;
  int products;  // How many tiles of queries shared memory has room for.
  bool reads_keys_once;  // Then the logits can stay in L2 for the top-k.
};

// Rows of one sequence that share a read of some tiles of its keys.
struct LogitsItem {
  int seat;
  int row;  // Counted from the slice's first.
  int rows;
  int length;  // The last row's position, plus one.
  int first_tile;
  int tiles;
};

// The first index below `size` from which on `holds` does, or the last.
template <typename Predicate>
__device__ int FirstWhere(int size, const Predicate& holds) {
  unsigned low = 0;
  for (unsigned high = size - 1; low < high;) {
    const unsigned middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// The groups of rows that need logits, laid end to end by cost. It lives in
// shared memory.
struct LogitsPlan {
  // Fetching a tile takes about as long as this many products with it.
  static constexpr int kFetchCost = 3;

  // By its first row.
  struct Group {
    uint8_t rows;
    uint8_t tile_cost;
  };

  // The whole block calls it. A product serves `product_rows` rows.
  __device__ void Make(const LogitsArgs& args, int product_rows,
                       unsigned tile_keys) {
    const IndexSlice& slice = args.slice;
    for (int row = threadIdx.x; row < slice.rows; row += blockDim.x) {
      seats[row] = args.batch.row_seats[slice.first_row + row];
      positions[row] = args.batch.row_positions[slice.first_row + row];
    }
    __syncthreads();
    const unsigned group_rows = args.products * product_rows;
    unsigned before = 0;
    for (int base = 0; base < slice.rows; base += blockDim.x) {
      const int row = base + threadIdx.x;
      const int seat = row < slice.rows ? seats[row] : -1;
      unsigned cost = 0;
      if (seat >= 0 &&
          (row == 0 || seats[row - 1] != seat ||
           (row - FirstWhere(row, [&](int i) { return seats[i] == seat; })) %
                   group_rows ==
               0)) {
        const int most = min(group_rows, slice.rows - row);
        int rows = 1;
        while (rows < most && seats[row + rows] == seat) ++rows;
        const int tile_cost = max(CeilDiv(rows, product_rows), int{kFetchCost});
        groups[row] = {static_cast<uint8_t>(rows),
                       static_cast<uint8_t>(tile_cost)};
        const int length = positions[row] + rows;
        if (length - args.batch.first_key > args.shape.top_k) {
          cost = CeilDiv<unsigned>(length, tile_keys) * tile_cost;
        }
      }
      const Scanned<unsigned> sums = ScanBlock(cost, of_warp);
      if (row < slice.rows) ends[row] = before + sums.before + cost;
      before += sums.total;
      __syncthreads();
    }
  }

  int seats[IndexSlice::kMaxRows];
  int positions[IndexSlice::kMaxRows];
  Group groups[IndexSlice::kMaxRows];
  // The cost of all groups that start at or before each row. It cannot overflow
  // while the slice's logits take less than 256 GiB.
  unsigned ends[IndexSlice::kMaxRows];
  unsigned of_warp[kWarpSize];
};

// Walks through this block's part of a plan.
class LogitsShare {
 public:
  __device__ LogitsShare(const LogitsPlan& plan, int rows)
      : plan_(plan), rows_(rows) {
    const unsigned each = plan.ends[rows - 1] / gridDim.x;
    const unsigned more = plan.ends[rows - 1] % gridDim.x;
    at_ = each * blockIdx.x + min(blockIdx.x, more);
    stop_ = at_ + each + (blockIdx.x < more ? 1 : 0);
  }

  // False at the end, with no tiles in `item`.
  __device__ bool Next(LogitsItem& item) {
    for (item.tiles = 0; item.tiles == 0 && at_ < stop_;) {
      const int row =
          FirstWhere(rows_, [&](int i) { return plan_.ends[i] > at_; });
      const unsigned start = row == 0 ? 0 : plan_.ends[row - 1];
      const auto [rows, tile_cost] = plan_.groups[row];
      // A tile goes to the block in whose share it starts.
      const int first = CeilDiv<unsigned>(at_ - start, tile_cost);
      at_ = min(stop_, plan_.ends[row]);
      const int end = CeilDiv<unsigned>(at_ - start, tile_cost);
      item = {plan_.seats[row], row, rows, plan_.positions[row] + rows, first,
              end - first};
    }
    return item.tiles > 0;
  }

 private:
  const LogitsPlan& plan_;
  int rows_;
  unsigned at_;
  unsigned stop_;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_INDEXER_LOGITS_PLAN_CUH_
