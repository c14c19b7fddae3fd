// Shares a product's weights evenly among the multiprocessors, and chooses the
// kernel for few rows.
#include <algorithm>
#include <optional>

#include "kernels/cuda/gemm_few_rows.h"
#include "kernels/cuda/gemm_few_rows_kernel.cuh"
#include "kernels/cuda/gemm_narrow_kernel.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::kernels::cuda {
namespace few_rows {
namespace {

// Deeper queues add no bandwidth. Where all the weights are fetched ahead there
// is time, and they would hold up the running kernel's loads and stores.
constexpr int kStagesInFlight = 4;
constexpr int kBytesInFlightAhead = 32 << 10;

int HalvesOf(const Product& product) { return product.gated ? 2 : 1; }

int QuadsOf(const Rows& x) { return x.rows * CeilDiv(x.cols, kQuadCols); }

// Shared memory other than the ring.
int FixedBytes(const Rows& x) {
  const Plan plan = {.tile_stages = CeilDiv(x.cols, kStageCols)};
  return sizeof(Signals) + x.rows * plan.input_row_bytes();
}

Plan TileEvenly(const Queue& queue, const Product& product) {
  constexpr int kMaxGroups = kMaxTileRows / kGroupRows;
  const int groups = product.weights.rows / kGroupRows;
  const int rounds = CeilDiv(groups, queue.multiprocessors * kMaxGroups);
  // A multiplier takes two groups as fast as one.
  const int tile_groups =
      RoundUp(std::max(CeilDiv(groups, queue.multiprocessors * rounds), 2),
              HalvesOf(product));
  return {.groups = tile_groups,
          .tiles = CeilDiv(groups, tile_groups),
          .tile_stages = CeilDiv(product.x.cols, kStageCols)};
}

// A kernel that starts early has its blocks put wherever there is room, and two
// that share a multiprocessor finish late. So the blocks of a wide grid take
// over half of its memory, and those of a narrow one leave them that much.
// Sets the ring's depth in `plan`.
Grid GridFor(const Queue& queue, const Rows& x, Plan& plan) {
  const int rounds = CeilDiv(plan.tiles, queue.multiprocessors);
  const int blocks = CeilDiv(plan.tiles, rounds);
  const bool wide = 2 * blocks > queue.multiprocessors;
  // Each block also has a KiB that the system reserves.
  constexpr int kReserved = 1024;
  const int half = (queue.max_shared_bytes - kReserved) / 2;
  const int room = wide ? queue.max_shared_bytes : half - kReserved;
  const int least = wide ? half + kReserved : 0;
  plan.ring_stages = std::min(
      {kMaxStages, rounds * plan.tile_stages,
       std::max((room - FixedBytes(x)) / plan.stage_bytes(), kStagesInFlight)});
  const bool ahead = plan.ring_stages == rounds * plan.tile_stages;
  plan.stages_in_flight = std::min(
      ahead ? std::clamp(kBytesInFlightAhead / plan.stage_bytes(), 1, 2)
            : kStagesInFlight,
      plan.ring_stages);
  const int bytes = plan.ring_stages * plan.stage_bytes() + FixedBytes(x);
  return {blocks, kFeeders + (1 + plan.multipliers()) * kWarpSize,
          std::max(bytes, least)};
}

bool SuitsNarrow(const Queue& queue, const Product& product, const Plan& plan) {
  return queue.warpgroups && plan.groups == kNarrowGroups &&
         plan.ring_stages == plan.tile_stages && !product.gated &&
         product.bias == nullptr && IsChunked(product.out);
}

template <int kQuads>
cudaError_t LaunchWith(const Queue& queue, Args args) {
  args.plan = TileEvenly(queue, args.product);
  const Grid grid = GridFor(queue, args.product.x, args.plan);
  const Rows& weights = args.product.weights;
  const int halves = HalvesOf(args.product);
  const int64_t row_bytes = weights.stride * sizeof(BFloat16);
  const int64_t half_rows = weights.rows / halves;
  const std::optional<CUtensorMap> map = MapTensor(
      weights.data,
      {{kPanelCols, 0, kPanelCols},
       {kGroupRows, row_bytes, kGroupRows},
       {weights.cols / kPanelCols, kPanelCols * sizeof(BFloat16), kPanels},
       {halves, half_rows * row_bytes, halves},
       {half_rows / kGroupRows, kGroupRows * row_bytes,
        args.plan.groups / halves}});
  if (!map) return cudaErrorInvalidValue;
  if (kQuads == 0 && SuitsNarrow(queue, args.product, args.plan)) {
    return Launch<NarrowKernel>(
        queue,
        {grid.blocks, kNarrowThreads, grid.shared_bytes + kNarrowOverrunBytes},
        *map, args);
  }
  return Launch<FewRowsKernel<kQuads>>(queue, grid, *map, args);
}

}  // namespace
}  // namespace few_rows

bool SuitsFewRows(const Queue& queue, const Product& product) {
  using namespace few_rows;
  constexpr int kLeastRingBytes =
      kStagesInFlight * kMaxTileRows / kGroupRows * kGroupBytes;
  const Rows& x = product.x;
  return queue.overlap && x.rows > 0 && x.rows <= kMaxRows &&
         x.cols % kPanelCols == 0 && product.out.cols % kGroupRows == 0 &&
         FixedBytes(x) + kLeastRingBytes <= queue.max_shared_bytes;
}

cudaError_t LaunchFewRows(const Queue& queue, const Product& product) {
  return few_rows::LaunchWith<0>(queue, {.product = product});
}

bool SuitsNormAndFewRows(const Queue& queue, const NormArgs& norm,
                         const Product& product) {
  return (norm.delta.data == nullptr || IsChunked(norm.delta)) &&
         IsChunked(norm.residual) && IsAligned(norm.weight) &&
         few_rows::QuadsOf(product.x) <= few_rows::kMaxQuads &&
         SuitsFewRows(queue, product);
}

cudaError_t LaunchNormAndFewRows(const Queue& queue, const NormArgs& norm,
                                 const Product& product,
                                 NormCounters* counters) {
  using namespace few_rows;
  const Args args = {product, norm, counters};
  const int quads = QuadsOf(product.x);
  if (quads == 1) return LaunchWith<1>(queue, args);
  return (quads == 2 ? LaunchWith<2> : LaunchWith<kMaxQuads>)(queue, args);
}

}  // namespace baton::kernels::cuda
