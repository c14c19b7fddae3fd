// The warps of prefill attention that fetch: one claims work and copies its
// queries, one copies keys, and one values.
#ifndef BATON_KERNELS_CUDA_ATTENTION_PREFILL_FEED_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_PREFILL_FEED_CUH_

#include <cstdint>

#include "kernels/cuda/attention_kernel.cuh"
#include "kernels/cuda/attention_prefill_block.cuh"
#include "kernels/cuda/tensor_copy.cuh"

namespace baton::kernels::cuda::prefill {

template <typename Tile>
__device__ void Claim(const AttentionArgs& args, unsigned claim, unsigned count,
                      Work<Tile>& work) {
  work.target.queries = 0;
  if (claim >= count) return;
  const int kv_head = claim % args.cache.kv_heads;
  const AttentionItem item = args.plan.items[claim / args.cache.kv_heads];
  const bool in_slots = item.first_slot >= 0;
  work.item = item;
  work.kv_head = kv_head;
  work.target = {.queries = item.end_query - item.first_query,
                 .first_row = (in_slots ? item.first_slot : item.first_row) +
                              item.first_query / args.group,
                 .first_head = kv_head * args.group,
                 .in_slots = in_slots};
}

// Past the item's end come other rows of the batch, or zeros.
template <typename Tile>
__device__ void CopyQueries(const Problem& problem, const Work<Tile>& work,
                            Shared<Tile>& shared) {
  const uint32_t filled = shared.queries_filled.address();
  const int row =
      work.item.first_row + work.item.first_query / problem.args.group;
  ArriveExpecting(filled, problem.item_queries * Tile::kRowBytes);
#pragma unroll
  for (int col = 0; col < Tile::kDim; col += kPanelCols) {
    LoadBox(SharedAddress(&shared.queries[col * Tile::kQueries]),
            problem.queries, {col, work.target.first_head, row}, filled,
            BoxPolicy(/*once=*/true));
  }
}

// Spares the groups these divisions, for which they have no registers.
template <typename Tile>
__device__ void FindKeys(const AttentionArgs& args, Work<Tile>& work) {
  const AttentionItem item = work.item;
#pragma unroll 1
  for (int row = threadIdx.x % kWarpSize;; row += kWarpSize) {
    const int query = item.first_query + row * args.group;
    if (query >= item.end_query) break;
    const KeyRange seen = {FirstKeyOf(args, item, query),
                           LastKeyOf(args, item, query) + 1};
    work.seen[row] = seen;
    if (row == 0) work.seen_by_all.end = seen.end;
    if (query + args.group == item.end_query) {
      work.seen_by_all.begin = seen.begin;
    }
  }
}

template <typename Tile>
__device__ void Dispatch(const Problem& problem, Shared<Tile>& shared) {
  const AttentionArgs& args = problem.args;
  const unsigned count = Uniform(args.plan.counts->items) * args.cache.kv_heads;
  for (unsigned n = 0;; ++n) {
    Work<Tile>& work = shared.work(n);
    shared.nearly_loaded.Await(n - 1);
    if (IsElectedLane()) {
      Claim(args, n == 0 ? blockIdx.x : ClaimWork(args.plan, count, gridDim.x),
            count, work);
      Arrive(shared.claimed.address());
    }
    __syncwarp();
    const bool found = Uniform(work.target.queries) > 0;
    shared.queries_taken.Await(n - 1);
    if (!found) break;
    if (IsElectedLane()) CopyQueries(problem, work, shared);
    FindKeys(args, work);
    __syncwarp();
    shared.queries_filled.ArriveForWarp();
  }
  // In place of both arrivals.
  if (threadIdx.x % kWarpSize < 2) Arrive(shared.queries_filled.address());
}

// Where a run's box starts in its map.
struct Box {
  int slot = 0;
  int row = 0;
  int page = 0;
};

// A hidden key's score is replaced, but a hidden value is multiplied by zero
// and so must not be NaN. The values' map has a dimension of just one run, and
// a box that slides off either end of it gets zeros there. `row` slides the
// other way, which keeps the rest in place.
__device__ inline Box FindRun(const AttentionArgs& args, int seat, int kv_head,
                              int run, KeyRange seen, bool of_values) {
  const KvCache& cache = args.cache;
  const int position = min(run, (seen.end - 1) & -kRun);
  const int page = PageOf(cache, args.table, seat, position);
  const int row = kv_head * cache.page_size + position % cache.page_size;
  if (!of_values) return {0, row / 8, page};
  const int slide = run + kRun > seen.end
                        ? min(run + kRun - seen.end, kRun)
                        : max(min(run - seen.begin, 0), -kRun);
  return {slide, row + kRun - slide, page};
}

template <typename Tile>
__device__ void LoadTiles(const Problem& problem, Shared<Tile>& shared,
                          bool of_values) {
  constexpr int kRuns = Tile::kKeys / kRun;
  // Claiming takes microseconds, but work claimed early is shared out badly.
  constexpr int kWarningKeys = 3 * Tile::kKeys;
  const AttentionArgs& args = problem.args;
  const CUtensorMap& map = of_values ? problem.values : problem.keys;
  const int lane = threadIdx.x % kWarpSize;
  Place place;
  for (unsigned n = 0;; ++n) {
    shared.claimed.Await(n);
    const Work<Tile>& work = shared.work(n);
    if (Uniform(work.target.queries) == 0) return;
    const AttentionItem& item = work.item;
    const KeyRange seen = {FirstKeyOf(args, item, item.first_query),
                           Uniform(item.end_key)};
    int key = Uniform(item.first_key);
    const int warn_at = max(key, (seen.end - 1 - kWarningKeys) & -Tile::kKeys);
    Box found;  // Each lane's is one of the next 32 runs.
#pragma unroll 1
    for (unsigned run = 0; key < seen.end; key += Tile::kKeys, run += kRuns) {
      if (key == warn_at) shared.nearly_loaded.ArriveForWarp();
      if (run % kWarpSize == 0) {
        found = FindRun(args, item.seat, work.kv_head, key + lane * kRun, seen,
                        of_values);
      }
      auto& stage = shared.stages[place.stage];
      const uint32_t to = SharedAddress(of_values ? stage.values : stage.keys);
      const uint32_t filled = shared.filled[place.stage].address();
      shared.emptied[place.stage].Await(place.phase ^ 1);
      if (lane == 0) ArriveExpecting(filled, sizeof(stage.keys));
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        const auto of_run = [&](int value) {
          return __shfl_sync(kWholeWarp, value, run % kWarpSize + i);
        };
        const int at[] = {0, of_run(found.slot), 0, of_run(found.row),
                          of_run(found.page)};
        if (IsElectedLane()) {
          LoadBox(to + i * Tile::kRunBytes, map, at, filled,
                  BoxPolicy(/*once=*/false));
        }
      }
      place.Advance();
    }
  }
}

}  // namespace baton::kernels::cuda::prefill

#endif  // BATON_KERNELS_CUDA_ATTENTION_PREFILL_FEED_CUH_
