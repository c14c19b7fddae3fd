// Plans the warpgroup product, and estimates which tilings are worth timing.
#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "kernels/cuda/gemm_warpgroup.h"
#include "kernels/cuda/gemm_warpgroup_kernel.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::kernels::cuda {
namespace {

using namespace warpgroup_gemm;

template <typename Tile>
cudaError_t LaunchTiles(const Queue& queue, int clusters, Plan plan) {
  const int patches = plan.weight_patches * plan.input_patches;
  static_assert(kMaxStages * Tile::kStageBytes >= 228 << 10);
  plan.steps = CeilDiv(plan.product.x.cols, Tile::kPanels * kPanelCols);
  const bool sends_pieces =
      patches > clusters && plan.product.out.dtype != DType::kFloat32;
  const int other_bytes =
      kBarriersBytes + (sends_pieces ? 2 * Tile::kGroups * kPieceBytes : 0);
  plan.stages = (queue.max_shared_bytes - other_bytes) / Tile::kStageBytes;
  const int blocks = plan.weight_blocks * plan.input_blocks;
  return Launch<WarpgroupGemmKernel<Tile>>(
      queue,
      {clusters * blocks, Tile::kThreads,
       other_bytes + plan.stages * Tile::kStageBytes, blocks},
      plan);
}

struct Variant {
  int weight_rows;
  int input_rows;
  bool halves;
  bool overlaps;
  cudaError_t (*launch)(const Queue& queue, int clusters, Plan plan);
};

template <typename Tile>
constexpr Variant VariantOf() {
  return {Tile::kWeightRows, Tile::kInputRows, Tile::kHalves, Tile::kOverlaps,
          LaunchTiles<Tile>};
}

using LargeTile = Tile<2, 256, 1>;
constexpr std::array kVariants = {
    VariantOf<LargeTile>(),       VariantOf<Tile<2, 128, 1>>(),
    VariantOf<Tile<3, 256, 1>>(), VariantOf<Tile<3, 192, 1>>(),
    VariantOf<Tile<3, 128, 1>>(), VariantOf<Tile<3, 64, 1>>(),
    VariantOf<Tile<3, 32, 1>>(),  VariantOf<Tile<1, 128, 1>>(),
    VariantOf<Tile<1, 64, 2>>(),  VariantOf<Tile<1, 32, 2>>()};
constexpr std::array<std::pair<int, int>, 5> kClusters = {
    {{2, 1}, {1, 2}, {4, 1}, {2, 2}, {1, 4}}};
constexpr int kMaxClusterBlocks = 4;

// A cluster cannot span the card's groups of multiprocessors, whose sizes vary
// from card to card, so large ones leave some idle.
int ClustersAtOnce(const Queue& queue, int blocks) {
  constexpr int kMaxDevices = 64;
  static std::atomic<int> known[kMaxDevices][kMaxClusterBlocks + 1];
  std::atomic<int>& count = known[queue.device % kMaxDevices][blocks];
  if (count != 0) return count;

  cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(queue.multiprocessors * blocks);
  config.blockDim = dim3(LargeTile::kThreads);  // They take every register.
  config.attrs = &cluster;
  config.numAttrs = 1;
  int found = 0;
  cudaOccupancyMaxActiveClusters(&found, WarpgroupGemmKernel<LargeTile>,
                                 &config);
  // Any count gives the right results.
  return count = std::max(found, 1);
}

const Variant& VariantFor(const Tiling& tiling) {
  return *std::ranges::find_if(kVariants, [&](const Variant& variant) {
    return variant.weight_rows == tiling.weight_rows &&
           variant.input_rows == tiling.input_rows;
  });
}

// A product's patches, and the clusters that take them in rounds.
struct Division {
  Division(const Queue& queue, const Product& product, const Tiling& tiling)
      : weight_patches(CeilDiv(product.weights.rows,
                               tiling.weight_rows * tiling.weight_blocks)),
        input_patches(
            CeilDiv(product.x.rows, tiling.input_rows * tiling.input_blocks)),
        patches(weight_patches * input_patches),
        clusters(std::clamp(patches, 1,
                            ClustersAtOnce(queue, tiling.weight_blocks *
                                                      tiling.input_blocks))) {
    const int left = patches % clusters;
    if (VariantFor(tiling).halves && 2 * left <= clusters) halved = left;
  }

  double rounds() const {
    return CeilDiv(patches, clusters) - (halved > 0 ? 0.5 : 0);
  }

  int weight_patches;
  int input_patches;
  int patches;
  int clusters;
  int halved = 0;  // The last round's patches, if their halves all fit.
};

// Clock cycles for each panel of the product's columns.
double Estimate(const Queue& queue, const Product& product,
                const Tiling& tiling) {
  // Bytes in a cycle, as measured on an H200.
  constexpr double kFromMemory = 2400;
  constexpr double kFromL2 = 4200;
  constexpr double kIntoBlock = 80;
  // And results, each with a panel's terms.
  constexpr double kSummedPerCycle = 32;
  constexpr double kSentPerCycle = 10;
  // The lesser costs are not quite hidden, and they take power.
  constexpr double kLesserShare = 0.1;

  const auto [weights, inputs, weight_blocks, input_blocks] = tiling;
  const Division division(queue, product, tiling);
  const double rounds = division.rounds();
  const double costs[] = {rounds * weights * inputs / kSummedPerCycle,
                          rounds * (weights + inputs) * kLineBytes / kIntoBlock,
                          kLineBytes / kFromL2 * division.patches *
                              (weights * weight_blocks + inputs * input_blocks),
                          kLineBytes / kFromMemory * product.weights.rows};
  const double exposed = VariantFor(tiling).overlaps ? 1 : rounds;
  double estimate = (1 - kLesserShare) * std::ranges::max(costs) +
                    exposed * weights * inputs / kSentPerCycle /
                        CeilDiv(product.x.cols, kPanelCols);
  for (const double cost : costs) estimate += kLesserShare * cost;
  return estimate;
}

// Both operands have four dimensions, as gated weights need.
std::optional<CUtensorMap> MapOperand(const Rows& rows, bool gated,
                                      int box_rows) {
  const int64_t stride = rows.stride * sizeof(BFloat16);
  const Dimension cols = {rows.cols, 0, kPanelCols};
  if (!gated) {
    const Dimension one = {1, stride};
    return MapTensor(rows.data,
                     {cols, {rows.rows, stride, box_rows}, one, one});
  }
  return MapTensor(rows.data, {cols,
                               {8, stride, 8},
                               {2, stride * (rows.rows / 2), 2},
                               {rows.rows / 16, stride * 8, box_rows / 16}});
}

std::optional<CUtensorMap> MapResults(const Product& product) {
  const Rows& out = product.out;
  if (out.dtype == DType::kFloat32) return CUtensorMap{};
  return MapTensor(
      out.data,
      {{out.cols, 0, product.gated ? kGroupRows / 2 : kGroupRows},
       {product.x.rows, out.stride * int64_t{sizeof(BFloat16)}, kPieceRows}});
}

}  // namespace

std::vector<Tiling> AllTilings() {
  std::vector<Tiling> tilings;
  for (const Variant& variant : kVariants) {
    for (const auto& [weight_blocks, input_blocks] : kClusters) {
      tilings.push_back({variant.weight_rows, variant.input_rows, weight_blocks,
                         input_blocks});
    }
  }
  return tilings;
}

std::vector<Tiling> LikelyTilings(const Queue& queue, const Product& product) {
  constexpr size_t kMost = 3;
  constexpr double kDoubt = 1.15;
  const auto estimate = [&](const Tiling& tiling) {
    return Estimate(queue, product, tiling);
  };
  std::vector<Tiling> tilings = AllTilings();
  std::ranges::partial_sort(tilings, tilings.begin() + kMost, {}, estimate);
  tilings.resize(kMost);
  while (estimate(tilings.back()) > kDoubt * estimate(tilings.front())) {
    tilings.pop_back();
  }
  return tilings;
}

cudaError_t LaunchWarpgroupGemm(const Queue& queue, const Product& product,
                                const Tiling& tiling) {
  // A band's inputs stay in L2, and a round of its patches is about square.
  constexpr int kBandRows = 2048;
  if (product.x.rows == 0) return cudaSuccess;
  const auto weights = MapOperand(product.weights, product.gated,
                                  tiling.weight_rows / tiling.input_blocks);
  const auto inputs = MapOperand(product.x, /*gated=*/false,
                                 tiling.input_rows / tiling.weight_blocks);
  const auto results = MapResults(product);
  if (!weights || !inputs || !results) return cudaErrorInvalidValue;
  const Division division(queue, product, tiling);
  const int bands = CeilDiv(product.x.rows, kBandRows);
  return VariantFor(tiling).launch(
      queue, division.clusters,
      {.weights = *weights,
       .inputs = *inputs,
       .results = *results,
       .product = product,
       .weight_blocks = tiling.weight_blocks,
       .input_blocks = tiling.input_blocks,
       .weight_patches = division.weight_patches,
       .input_patches = division.input_patches,
       .halved_from = division.patches - division.halved,
       .band = CeilDiv(division.input_patches, bands),
       .one_band = bands == 1});
}

}  // namespace baton::kernels::cuda
