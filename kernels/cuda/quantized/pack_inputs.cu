// Copies rows to their slots. A warp takes kChunksPerLane chunks for each lane.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/quantized/inputs.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kChunksPerLane = 2;
constexpr int kPieceChunks = kChunksPerLane * kWarpSize;

__global__ void PackInputsKernel(Rows x, ExpertPlan plan, bool dense,
                                 PackedSlots to, unsigned pieces) {
  EnterKernel();
  int rows = x.rows;
  if (dense) {
    const int tiles = CeilDiv(rows, plan.tile_slots);
    if (GlobalThread() < tiles) plan.tiles[GlobalThread()] = {0, 0, rows, 0};
    if (GlobalThread() == 0) *plan.tile_count = tiles;
  } else {
    if (*plan.tile_count == 0) return;
    const ExpertTile last = plan.tiles[*plan.tile_count - 1];
    rows = last.first_slot + last.slots;
  }
  const auto warp = static_cast<unsigned>(GlobalThread() / kWarpSize);
  const int row = warp / pieces;
  const int first = warp % pieces * kPieceChunks + threadIdx.x % kWarpSize;
  if (row >= rows) return;
  uint4 bits[kChunksPerLane] = {};
#pragma unroll
  for (int i = 0; i < kChunksPerLane; ++i) {
    const int col = (first + i * kWarpSize) * kChunk;
    if (col < x.cols) {
      bits[i] = *reinterpret_cast<const uint4*>(RowOf(x, row) + col);
    }
  }
#pragma unroll
  for (int i = 0; i < kChunksPerLane; ++i) {
    StoreInSlot(to, row, x.cols, first + i * kWarpSize, bits[i]);
  }
}

}  // namespace

PackedSlots SlotsFor(const QuantizedWeights& weights, int32_t slots,
                     void* memory) {
  PackedSlots packed = {static_cast<std::byte*>(memory), slots,
                        weights.encoding};
  packed.scales = reinterpret_cast<float*>(packed.Step(weights.steps));
  if (weights.block_scaled && IsFourBit(weights.encoding)) {
    packed.group_scales =
        reinterpret_cast<uint4*>(packed.scales + weights.steps * slots);
  }
  return packed;
}

cudaError_t LaunchPackInputs(const Queue& queue, Rows x, const ExpertPlan& plan,
                             bool dense, const PackedSlots& to) {
  const unsigned pieces = CeilDiv(x.cols, kPieceChunks * kChunk);
  return Launch<PackInputsKernel>(
      queue, ThreadForEach(int64_t{x.rows} * pieces * kWarpSize), x, plan,
      dense, to, pieces);
}

}  // namespace baton::kernels::cuda
