// How the warpgroup product divides its work and its shared memory.
#ifndef BATON_KERNELS_CUDA_GEMM_WARPGROUP_PLAN_CUH_
#define BATON_KERNELS_CUDA_GEMM_WARPGROUP_PLAN_CUH_

#include <cuda.h>

#include <cstdint>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"

namespace baton::kernels::cuda::warpgroup_gemm {

inline constexpr int kGroupThreads = 4 * kWarpSize;
inline constexpr int kGroupRows = 64;  // Of weights, for each warpgroup.
inline constexpr int kPanelCols = 64;
inline constexpr int kLineBytes = 128;  // A panel's row.
// A warpgroup's results leave in pieces of this many rows.
inline constexpr int kPieceRows = 32;
inline constexpr int kPieceBytes = kPieceRows * kLineBytes;
inline constexpr int kMaxStages = 32;
inline constexpr int kBarriersBytes = 1024;

// A block's warpgroups, its rows of inputs, and the panels in each stage. A
// panel is rows of weights and then rows of inputs.
template <int kGroupCount, int kInputs, int kPanelCount>
struct Tile {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kInputRows = kInputs;
  static constexpr int kPanels = kPanelCount;

  static constexpr int kWeightRows = kGroups * kGroupRows;
  static constexpr int kWeightBytes = kWeightRows * kLineBytes;
  static constexpr int kPanelBytes = kWeightBytes + kInputs * kLineBytes;
  static constexpr int kStageBytes = kPanels * kPanelBytes;
  static constexpr int kSums = kInputs / 2;  // In each thread.
  static constexpr int kPieces = kInputs / kPieceRows;
  static constexpr int kMultipliers = kGroups * kGroupThreads;

  // Large tiles need the loader's registers, and only a whole warpgroup can
  // give them up. Others leave room for the kernels before and after.
  static constexpr bool kTakesRegisters =
      kGroups * kInputs > 256 && kInputs > 128;
  static constexpr int kRegisters = kGroups == 2 ? 232 : 160;
  static constexpr int kLoaderRegisters = kGroups == 2 ? 40 : 32;
  static constexpr int kThreads =
      kMultipliers + (kTakesRegisters ? kGroupThreads : 2 * kWarpSize);
  // One instruction's operands must fit the registers that a thread starts
  // with.
  static constexpr int kWidth =
      kGroups == 3 && kTakesRegisters ? kInputs / 2 : kInputs;
  // Whether a last round that would leave half the card idle takes half tiles.
  static constexpr bool kHalves = kInputs == 256;
  // Whether registers hold a tile's results beside the next tile's sums.
  static constexpr bool kOverlaps = kGroups < 3 || kInputs < 128;
};

// The blocks of a cluster take neighbouring tiles, which make a patch. Each
// fetches a share of what it has in common with others, for all of them.
struct Plan {
  CUtensorMap weights;  // Boxes are a block's share of a panel.
  CUtensorMap inputs;
  CUtensorMap results;  // Boxes are pieces. Unused for float32.
  Product product;
  int weight_blocks;  // A patch's tiles along the weights: 1, 2 or 4.
  int input_blocks;
  int weight_patches;
  int input_patches;
  // Patches from this one on go to two clusters, each with half of the inputs.
  int halved_from;
  int band;  // How many patches of inputs stay in L2 while all weights pass.
  int steps;
  int stages;
  // With one band L2 need not keep the weights, and with more it has no room
  // for the results.
  bool one_band;
};

// A tile's first rows. Gated weights count as if eight gate rows alternated
// with the matching up rows, which puts both halves of an output in one thread.
struct Origin {
  int weight;
  int input;
  bool half;  // Whether it has half of the usual inputs.
};

// The tiles of this block, in order.
template <typename Tile>
class Walk {
 public:
  __device__ explicit Walk(const Plan& plan)
      : plan_(plan), turn_(blockIdx.x / blocks()) {}

  __device__ int blocks() const {
    return plan_.weight_blocks * plan_.input_blocks;
  }
  // This block's place in its patch.
  __device__ int weight_rank() const {
    return blockIdx.x & (plan_.weight_blocks - 1);
  }
  __device__ int input_rank() const {
    return (blockIdx.x & (blocks() - 1)) / plan_.weight_blocks;
  }

  // A bit for each such block's rank in the cluster.
  __device__ uint16_t with_same_inputs() const {
    return ((1 << plan_.weight_blocks) - 1)
           << input_rank() * plan_.weight_blocks;
  }
  __device__ uint16_t with_same_weights() const {
    return ((1 << blocks()) - 1) / ((1 << plan_.weight_blocks) - 1)
           << weight_rank();
  }

  __device__ bool done() const {
    return patch() >= plan_.weight_patches * plan_.input_patches;
  }
  __device__ void Advance() { turn_ += gridDim.x / blocks(); }

  // Every other band goes backwards, to start on weights that are still in L2.
  __device__ Origin origin() const {
    const unsigned per_band = plan_.band * plan_.weight_patches;
    const unsigned band = patch() / per_band;
    const unsigned place = patch() % per_band;
    const unsigned first = band * plan_.band;
    const unsigned height = min(plan_.band, plan_.input_patches - first);
    const int along = place / height;
    const int weight = band % 2 == 0 ? along : plan_.weight_patches - 1 - along;
    const int input = first + place % height;
    return {(weight * plan_.weight_blocks + weight_rank()) * Tile::kWeightRows,
            (input * plan_.input_blocks + input_rank()) * Tile::kInputRows +
                (half() ? halves() % 2 * Tile::kInputRows / 2 : 0),
            half()};
  }

 private:
  __device__ int halves() const { return turn_ - plan_.halved_from; }
  __device__ bool half() const { return Tile::kHalves && halves() >= 0; }
  __device__ int patch() const {
    return half() ? plan_.halved_from + halves() / 2 : turn_;
  }

  const Plan& plan_;
  int turn_;
};

// Shared memory has barriers, stages, and then two pieces for each warpgroup
// if any block has a second tile.
template <typename Tile>
struct Ring {
  __device__ uint32_t full() const { return shared + stage * kBarrierBytes; }
  // Every multiplying warp of the cluster arrives here.
  __device__ uint32_t free() const {
    return full() + kMaxStages * kBarrierBytes;
  }
  __device__ uint32_t address(int index) const {
    return shared + kBarriersBytes + index * Tile::kStageBytes;
  }
  __device__ uint32_t current() const { return address(stage); }

  __device__ void Advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }

  uint32_t shared;
  int stages;
  int stage = 0;
  uint32_t parity = 0;
};

}  // namespace baton::kernels::cuda::warpgroup_gemm

#endif  // BATON_KERNELS_CUDA_GEMM_WARPGROUP_PLAN_CUH_
