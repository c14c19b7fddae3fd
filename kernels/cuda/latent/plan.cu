// Lays out the workspace, and cuts rows into items that keep every block busy.
#include <numbers>

#include "kernels/cuda/latent/plan.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/latent_format.h"

namespace baton::kernels::cuda {
namespace latent {
namespace {

constexpr int kThreads = 256;
constexpr int kSlotsPerBlock = 6;
// Splitting an item of this many keys costs little beside running it.
constexpr int64_t kCheapSplitKeys = 4096;
constexpr int kSizeClasses = 2 * kWarpSize;

struct Workspace {
  Workspace(const Queue& queue, int32_t heads, int32_t rows)
      : head_tiles(CeilDiv(heads, kTileHeads)),
        slots(std::min<int64_t>(
            kSlotsPerBlock * queue.multiprocessors / head_tiles,
            int64_t{rows} * kMaxSegments)),
        stacks_at(sizeof(Partial) * slots * head_tiles),
        items_at(stacks_at +
                 sizeof(Partial) * kTreeDepth * queue.multiprocessors),
        split_rows_at(items_at + sizeof(Item) * (rows + slots)),
        counts_at(split_rows_at + sizeof(SplitRow) * slots) {}

  int32_t head_tiles;
  int32_t slots;
  size_t stacks_at;
  size_t items_at;
  size_t split_rows_at;
  size_t counts_at;
};

// A row cut into the largest nodes that have at most `limit` keys, or else into
// segments.
struct Cut {
  __device__ Cut(int row_keys, int64_t limit)
      : keys(row_keys),
        segment_keys(SegmentKeys(keys)),
        node_keys(segment_keys * kMaxSegments) {
    while (node_keys > segment_keys && min(node_keys, keys) > limit) {
      node_keys /= kTreeWidth;
    }
    nodes = CeilDiv(keys, node_keys);
  }

  // Four classes to a doubling, from the largest down.
  __device__ int SizeClass() const {
    const auto tiles =
        static_cast<float>(CeilDiv(min(node_keys, keys), kTileKeys));
    const int steps = (__float_as_int(tiles) - __float_as_int(1.0f)) >> 21;
    return max(0, kSizeClasses - 1 - steps);
  }

  int keys;
  int segment_keys;
  int node_keys;
  int nodes;
};

// They get no item.
__device__ void MarkRowsWithoutKeys(const Problem& problem) {
  const Batch& batch = problem.batch;
  for (int row = threadIdx.x; row < batch.num_rows; row += kThreads) {
    if (batch.row_seats[row] < 0 ||
        CountLatentKeys(batch, problem.args, problem.cache, row) > 0) {
      continue;
    }
    for (int head = 0; head < problem.heads; ++head) {
      StoreLogSum(problem.args.log_sums, row, head, {});
    }
  }
}

// One block. The order of atomics decides where an item runs, and nothing else.
__global__ void __launch_bounds__(kThreads)
    PlanKernel(const __grid_constant__ Problem problem) {
  __shared__ int class_items[kSizeClasses];
  __shared__ int used_slots;
  __shared__ int split_rows;
  EnterKernel();
  const Batch& batch = problem.batch;
  const auto for_each_row = [&](const auto& body) {
    for (int row = threadIdx.x; row < batch.num_rows; row += kThreads) {
      const int keys = CountLatentKeys(batch, problem.args, problem.cache, row);
      if (batch.row_seats[row] >= 0 && keys > 0) body(row, keys);
    }
  };
  if (problem.args.log_sums.data != nullptr) MarkRowsWithoutKeys(problem);

  int64_t total = 0;
  for_each_row([&](int, int keys) { total += RoundUp(keys, kTileKeys); });
  const int64_t share =
      ReduceBlock(total, Sum{}) * problem.head_tiles / problem.blocks + 1;
  int64_t limit = min(share + share / 4, max(kCheapSplitKeys, share / 2));
  for (;; limit *= 2) {
    if (threadIdx.x < kSizeClasses) class_items[threadIdx.x] = 0;
    if (threadIdx.x == 0) used_slots = split_rows = 0;
    __syncthreads();
    int slots = 0;
    for_each_row([&](int, int keys) {
      const Cut cut(keys, limit);
      atomicAdd(&class_items[cut.SizeClass()], cut.nodes);
      if (cut.nodes > 1) slots += cut.nodes;
    });
    if (ReduceBlock(slots, Sum{}) <= problem.max_slots) break;
  }

  // Each class's count becomes the place of its first item.
  int first_item = 0;
#pragma unroll
  for (int i = 0; i < kSizeClasses; ++i) {
    if (i < threadIdx.x) first_item += class_items[i];
  }
  __syncthreads();
  if (threadIdx.x < kSizeClasses) class_items[threadIdx.x] = first_item;
  __syncthreads();

  for_each_row([&](int row, int keys) {
    const Cut cut(keys, limit);
    const int seat = batch.row_seats[row];
    Item* items =
        problem.items + atomicAdd(&class_items[cut.SizeClass()], cut.nodes);
    int first_slot = -1;
    if (cut.nodes > 1) {
      first_slot = atomicAdd(&used_slots, cut.nodes);
      problem.split_rows[atomicAdd(&split_rows, 1)] = {row, first_slot,
                                                       cut.nodes};
    }
    for (int i = 0; i < cut.nodes; ++i) {
      items[i] = {row,
                  seat,
                  i * cut.node_keys,
                  min(keys, (i + 1) * cut.node_keys),
                  cut.segment_keys,
                  first_slot + i};
    }
  });
  __syncthreads();
  if (threadIdx.x == kSizeClasses) {
    *problem.counts = {static_cast<uint32_t>(first_item),
                       static_cast<uint32_t>(split_rows), 0};
  }
}

}  // namespace

Problem MakeProblem(const Queue& queue, const Batch& batch,
                    const LatentAttendArgs& args, const LatentCache& cache) {
  const int32_t heads = args.out.cols / cache.rank;
  const Workspace workspace(queue, heads, batch.num_rows);
  auto* base = static_cast<std::byte*>(args.workspace);
  return {
      .batch = batch,
      .args = args,
      .cache = cache,
      .heads = heads,
      .head_tiles = workspace.head_tiles,
      .blocks = queue.multiprocessors,
      .max_slots = workspace.slots,
      .scale_log2 = args.scale * std::numbers::log2e_v<float>,
      .counts = reinterpret_cast<Counts*>(base + workspace.counts_at),
      .items = reinterpret_cast<Item*>(base + workspace.items_at),
      .split_rows = reinterpret_cast<SplitRow*>(base + workspace.split_rows_at),
      .slots = reinterpret_cast<Partial*>(base),
      .stacks = reinterpret_cast<Partial*>(base + workspace.stacks_at)};
}

cudaError_t LaunchPlan(const Queue& queue, const Problem& problem) {
  return Launch<PlanKernel>(queue, {1, kThreads}, problem);
}

}  // namespace latent

size_t WarpgroupLatentWorkspaceBytes(const Queue& queue, int32_t heads,
                                     int32_t rows) {
  return latent::Workspace(queue, heads, rows).counts_at +
         sizeof(latent::Counts);
}

}  // namespace baton::kernels::cuda
