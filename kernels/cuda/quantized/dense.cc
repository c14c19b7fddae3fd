#include "kernels/cuda/quantized/dense.h"

#include <algorithm>

namespace baton::kernels::cuda {
namespace {

// Rows in a pass, which bounds its plan.
constexpr int32_t kMaxPassRows = 8192;
constexpr size_t kPlanBytes = 8192;
static_assert((kMaxPassRows / kNarrowTileSlots + 1) * sizeof(ExpertTile) <=
              kPlanBytes);

// Whether the largest tiles would leave half of the card idle.
bool IsSmall(const Queue& queue, const QuantizedWeights& weights, int rows) {
  return rows <= kWideTileSlots / 2 ||
         CeilDiv(rows, kWideTileSlots) * weights.panels * 2 <=
             queue.multiprocessors;
}

bool TakesFewRows(const Queue& queue, const QuantizedWeights& weights,
                  int rows) {
  return weights.encoding == Encoding::kFp8 && IsSmall(queue, weights, rows);
}

}  // namespace

bool GatesAtOnce(const Queue& queue, const QuantizedWeights& weights,
                 const Product& product) {
  return TakesFewRows(queue, weights, product.x.rows);
}

cudaError_t MultiplyQuantized(const Queue& queue,
                              const QuantizedWeights& weights,
                              const Product& product, Scratch scratch) {
  const int32_t rows = product.x.rows;
  const bool few = TakesFewRows(queue, weights, rows);
  const auto fit = static_cast<int32_t>(std::min<size_t>(
      (scratch.bytes - kPlanBytes) / SlotBytes(weights), kMaxPassRows));
  const int32_t most = fit / kWideTileSlots * kWideTileSlots;
  if (scratch.data == nullptr || most == 0) return cudaErrorMemoryAllocation;
  auto* tiles = static_cast<ExpertTile*>(scratch.data);
  const ExpertPlan plan = {.tile_slots = IsSmall(queue, weights, rows)
                                             ? kNarrowTileSlots
                                             : kWideTileSlots,
                           .tile_count = &tiles->slots,
                           .tiles = tiles + 1};

  for (int32_t first = 0; first < rows; first += most) {
    const int32_t count = std::min(most, rows - first);
    const Rows x = Slice(product.x, first, count);
    const QuantizedProduct pass = {
        .weights = weights,
        .inputs = SlotsFor(weights, RoundUp(count, kSlotAlignment),
                           static_cast<std::byte*>(scratch.data) + kPlanBytes),
        .out = Slice(product.out, first, count),
        .bias = product.bias,
        .gating = product.gating};
    cudaError_t status = cudaSuccess;
    if (!few || count > kMaxFusedRows) {
      status = LaunchPackInputs(queue, x, plan, /*dense=*/true, pass.inputs);
    }
    if (status != cudaSuccess) return status;
    status = few ? LaunchFewRows(queue, pass, x, product.gated)
                 : LaunchQuantizedProduct(queue, pass, plan);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace baton::kernels::cuda
