// Attention of many queries over bfloat16, on sm_90a. Blocks stay resident and
// claim items. One warpgroup fetches ahead, across the ends of items, for two
// or three that share each tile; while one multiplies, another takes
// exponentials.
//
// The tiles, segments and formulas are those of attention_kernel.cuh, and so
// are the bits.
#include <cstdint>
#include <limits>
#include <optional>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_prefill_block.cuh"
#include "kernels/cuda/tensor_map.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/attention_prefill_feed.cuh"
#include "kernels/cuda/attention_prefill_group.cuh"
#endif

namespace baton::kernels::cuda {
namespace prefill {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Spread over the warps, since each Init waits for a fence.
template <typename Tile>
__device__ void InitBarriers(Shared<Tile>& shared) {
  constexpr int kLoaders = 2;
  constexpr int kWarps = Tile::kQueries / kWarpQueries;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (warp == 0 && lane < kStages) shared.filled[lane].Init(kLoaders);
  if (warp == 1 && lane < kStages) shared.emptied[lane].Init(kWarps);
  if (lane != 0) return;
  if (warp == 2) shared.claimed.Init(1);
  if (warp == 3) shared.nearly_loaded.Init(kLoaders);
  if (warp == 4) shared.queries_filled.Init(2);  // Copy, and FindKeys.
  if (warp == 5) shared.queries_taken.Init(kWarps);
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    PrefillAttentionKernel(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(1024) char attention_tiles[];
  auto& shared = *reinterpret_cast<Shared<Tile>*>(attention_tiles);
  InitBarriers(shared);
  if (threadIdx.x == Tile::kThreads - 1) {
    PrefetchTensorMap(problem.queries);
    PrefetchTensorMap(problem.keys);
    PrefetchTensorMap(problem.values);
  }
  // Garbage in queries that no item has would spoil their warp's guesses.
  if (threadIdx.x >= problem.item_queries && threadIdx.x < Tile::kQueries) {
    for (int chunk = 0; chunk < Tile::kDim / kChunk; ++chunk) {
      StoreShared(SharedAddress(shared.queries) +
                      TileOffset<Tile::kQueries>(threadIdx.x, chunk),
                  {});
    }
  }
  __syncthreads();
  EnterKernel();
  const int group = Uniform(threadIdx.x / kGroupThreads);
  if (group < Tile::kGroups) {
    TakeRegisters<Tile::kGroups == 2 ? 240 : 160>();
    Group<Tile>(problem, shared, group).Run();
  } else {
    GiveUpRegisters<Tile::kGroups == 2 ? 24 : 32>();
    const int warp = Uniform(threadIdx.x % kGroupThreads / kWarpSize);
    if (warp == 0) {
      Dispatch(problem, shared);
    } else if (warp < 3) {
      LoadTiles(problem, shared, /*of_values=*/warp == 2);
    }
  }
}
#else
// Never launched.
template <typename Tile>
__global__ void PrefillAttentionKernel(const __grid_constant__ Problem) {}
#endif

template <typename Tile>
std::optional<Problem> MakeProblem(const AttentionArgs& args) {
  const KvCache& cache = args.cache;
  constexpr int64_t kRow = Tile::kRowBytes;
  constexpr int kPanels = Tile::kDim / kPanelCols;
  constexpr Dimension kCols = {kPanelCols, 0, kPanelCols};
  constexpr Dimension kAllPanels = {kPanels, kPanelRowBytes, kPanels};
  // Block tables name only pages that exist.
  const Dimension pages = {std::numeric_limits<int32_t>::max(),
                           cache.page_stride_bytes};
  const int64_t rows = int64_t{cache.kv_heads} * cache.page_size;
  const auto keys = MapTensor(
      cache.data,
      {kCols, {8, kRow, 8}, kAllPanels, {rows / 8, 8 * kRow, kRun / 8}, pages});
  // Starts a run early, to leave room for sliding: see FindRun.
  const auto values = MapTensor(
      static_cast<char*>(cache.data) + (rows - kRun) * kRow,
      {kCols, {kRun, kRow, kRun}, kAllPanels, {rows + 2 * kRun, kRow}, pages});
  const int item_rows = Tile::kQueries / args.group;
  const auto queries = MapTensor(
      args.q.data,
      {{Tile::kDim, 0, kPanelCols},
       {args.q.cols / Tile::kDim, kRow, args.group},
       {args.q.rows, args.q.stride * int64_t{sizeof(BFloat16)}, item_rows}});
  if (!queries || !keys || !values) return std::nullopt;
  return Problem{.queries = *queries,
                 .keys = *keys,
                 .values = *values,
                 .args = args,
                 .item_queries = item_rows * args.group,
                 .group_reciprocal = CeilDiv(1 << 16, args.group)};
}

template <int kHeadDim>
cudaError_t LaunchWith(const Queue& queue, const AttentionArgs& args,
                       int64_t blocks) {
  using Tile = Shape<kHeadDim>;
  static_assert(sizeof(Shared<Tile>) <= 227 << 10);
  const std::optional<Problem> problem = MakeProblem<Tile>(args);
  if (!problem) return cudaErrorInvalidValue;
  return Launch<PrefillAttentionKernel<Tile>>(
      queue, {blocks, Tile::kThreads, sizeof(Shared<Tile>)}, *problem);
}

}  // namespace
}  // namespace prefill

bool SuitsPrefillAttention(const Queue& queue, const Batch& batch,
                           const KvCache& cache, int heads) {
  // FindRun can hide the start of a run or its end, but not both.
  const bool hides_one_end =
      batch.first_key == 0 &&
      (cache.window == 0 ||
       (cache.window >= prefill::kRun && cache.dealt.team == 1));
  // With fewer queries in a sequence, smaller blocks finish sooner. That lasts
  // longer with narrow heads, of which a multiprocessor holds three blocks.
  constexpr int kManyNarrowQueries = 12288;
  const int group = heads / cache.kv_heads;
  const int64_t rows = batch.max_seq_rows;
  const bool has_many = cache.head_dim == 64
                            ? rows * heads >= kManyNarrowQueries
                            : rows * group > kItemQueries;
  return queue.warpgroups && cache.quantization == Quantization::kNone &&
         cache.head_dim <= 128 && hides_one_end && has_many &&
         PrefillItemQueries(cache.head_dim, group) > 0;
}

int PrefillItemQueries(int head_dim, int group) {
  return prefill::GroupsFor(head_dim) * kItemQueries / group * group;
}

cudaError_t LaunchPrefillAttention(const Queue& queue,
                                   const AttentionArgs& args, int64_t blocks) {
  return args.cache.head_dim == 64
             ? prefill::LaunchWith<64>(queue, args, blocks)
             : prefill::LaunchWith<128>(queue, args, blocks);
}

}  // namespace baton::kernels::cuda
