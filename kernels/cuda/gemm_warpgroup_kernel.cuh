// A product for sm_90a with GemmKernel's bits. A block stays for many tiles:
// two threads keep the copy engine filling a ring of stages, and warpgroups
// multiply them while they send off the results of the tile before.
//
// Weights take the tensor cores' fixed side and inputs the side whose width can
// vary, so a small batch wastes little. No sum is ever divided.
#ifndef BATON_KERNELS_CUDA_GEMM_WARPGROUP_KERNEL_CUH_
#define BATON_KERNELS_CUDA_GEMM_WARPGROUP_KERNEL_CUH_

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/gemm_warpgroup_plan.cuh"
#include "kernels/cuda/gemm_warpgroup_results.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/tensor_copy.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::warpgroup_gemm {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// One thread fetches the weights and another the inputs, so that weights need
// not wait for earlier kernels. Rows and columns past the end are zeros, which
// leave a sum as it is.
template <typename Tile, bool kWeights, bool kShared>
__device__ void LoadTiles(const Plan& plan, Ring<Tile> ring) {
  constexpr int kRows = kWeights ? Tile::kWeightRows : Tile::kInputRows;
  const CUtensorMap& map = kWeights ? plan.weights : plan.inputs;
  Walk<Tile> walk(plan);
  const int first_row = kWeights
                            ? kRows / plan.input_blocks * walk.input_rank()
                            : kRows / plan.weight_blocks * walk.weight_rank();
  const int offset =
      (kWeights ? 0 : Tile::kWeightBytes) + first_row * kLineBytes;
  const uint16_t blocks =
      kWeights ? walk.with_same_weights() : walk.with_same_inputs();
  const uint64_t policy = BoxPolicy(/*once=*/kWeights && plan.one_band);
  const bool gated = kWeights && plan.product.gated;
  if (!kWeights) AwaitEarlierKernels();

  for (; !walk.done(); walk.Advance()) {
    const Origin tile = walk.origin();
    const int row = (kWeights ? tile.weight : tile.input) + first_row;
    int at[] = {0, gated ? 0 : row, 0, gated ? row / 16 : 0};
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, ring.Advance()) {
      AwaitPhase(ring.free(), ring.parity ^ 1);
      ArriveExpecting(ring.full(), Tile::kPanels * kRows * kLineBytes);
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        const uint32_t to = ring.current() + panel * Tile::kPanelBytes + offset;
        if constexpr (kShared) {
          LoadBoxForBlocks(to, map, at, ring.full(), policy, blocks);
        } else {
          LoadBox(to, map, at, ring.full(), policy);
        }
        at[0] += kPanelCols;
      }
    }
  }
  // The block must outlast the others' arrivals at its barriers.
#pragma unroll 1
  for (int i = 0; i < plan.stages; ++i, ring.Advance()) {
    AwaitPhase(ring.free(), ring.parity ^ 1);
  }
}

template <typename Tile, bool kWeights>
__device__ void LoadTiles(const Plan& plan, const Ring<Tile>& ring) {
  if (!IsElectedLane()) return;
  if ((kWeights ? plan.input_blocks : plan.weight_blocks) > 1) {
    LoadTiles<Tile, kWeights, /*kShared=*/true>(plan, ring);
  } else {
    LoadTiles<Tile, kWeights, /*kShared=*/false>(plan, ring);
  }
}

// Multiplies a stage's first kRows inputs.
template <typename Tile, int kRows>
__device__ inline void StartStep(float* sums, uint32_t stage, int group) {
  constexpr int kWidth = std::min(kRows, Tile::kWidth);
  const uint64_t weights =
      PanelDescriptor(stage + group * kGroupRows * kLineBytes);
  const uint64_t inputs = PanelDescriptor(stage + Tile::kWeightBytes);
  BeginWarpgroupMma();
#pragma unroll
  for (int i = 0; i < Tile::kPanels * 4; ++i) {
    // Descriptors count chunks.
    const int offset = i / 4 * Tile::kPanelBytes / kChunkBytes + i % 4 * 2;
#pragma unroll
    for (int row = 0; row < kRows; row += kWidth) {
      WarpgroupMmaOfWidth<kWidth>(
          &sums[row / 2], weights + offset,
          inputs + offset + row * kLineBytes / kChunkBytes, /*add=*/true);
    }
  }
  CommitWarpgroupMma();
}

// Meanwhile sends `results`, through the buffers after the stages.
template <typename Tile, int kRows>
__device__ inline void SumTile(const Plan& plan, Ring<Tile>& ring, int group,
                               float (&sums)[Tile::kSums],
                               Results<Tile>& results) {
  const auto release = [&](uint32_t barrier) {
    const int lane = threadIdx.x % kWarpSize;
    if (lane < plan.weight_blocks * plan.input_blocks) {
      ArriveInBlock(barrier, lane);
    }
  };
  uint32_t in_use = 0;
  Pin(sums);
#pragma unroll 1
  for (int step = 0; step < plan.steps; ++step, ring.Advance()) {
    AwaitPhase(ring.full(), ring.parity);
    StartStep<Tile, kRows>(sums, ring.current(), group);
    AwaitWarpgroupMma<1>();
    if (step > 0) release(in_use);
    in_use = ring.free();
    // Warpgroups take turns, so that one always keeps the tensor cores busy.
    if (Tile::kOverlaps && results.pending() &&
        step % 4 == group * 4 / Tile::kGroups) {
      results.SendPiece(ring.address(plan.stages));
    }
  }
  AwaitWarpgroupMma();
  Pin(sums);
  release(in_use);
}

template <typename Tile>
__device__ void MultiplyTiles(const Plan& plan, Ring<Tile> ring, int group) {
  const Product& product = plan.product;
  Walk<Tile> walk(plan);
  Results<Tile> results(plan, group);
  const auto send_the_rest = [&] {
#pragma unroll 1
    while (results.pending()) results.SendPiece(ring.address(plan.stages));
  };
  AwaitEarlierKernels();

  while (true) {
    const Origin tile = walk.origin();
    walk.Advance();
    float sums[Tile::kSums] = {};
    if (tile.half) {
      SumTile<Tile, Tile::kInputRows / (Tile::kHalves ? 2 : 1)>(
          plan, ring, group, sums, results);
    } else {
      SumTile<Tile, Tile::kInputRows>(plan, ring, group, sums, results);
    }
    if (Tile::kOverlaps) send_the_rest();

    if (product.bias != nullptr) AddBias(product, tile, sums);
    if (product.out.dtype == DType::kFloat32) {
      StoreFloats(product, tile, sums);
      if (walk.done()) return;
      continue;
    }
    results.Take(tile, sums);
    if (walk.done()) break;
    if (!Tile::kOverlaps) send_the_rest();
  }
  // Now no warpgroup reads the stages, and no copy is on its way to them.
  MeetAcrossRoles<Tile::kMultipliers>();
  results.SendLastTile(ring.address(0));
}

#endif

template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1)
    WarpgroupGemmKernel(const __grid_constant__ Plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char warpgroup_gemm_memory[];
  ReleaseNextKernel();
  // The shuffle keeps the address in a register, and out of the loops.
  const Ring<Tile> ring = {
      __shfl_sync(kWholeWarp, SharedAddress(warpgroup_gemm_memory), 0),
      plan.stages};
  if (threadIdx.x < plan.stages) {
    Ring<Tile> own = ring;
    own.stage = threadIdx.x;
    InitBarrier(own.full(), 2);
    InitBarrier(own.free(), Tile::kMultipliers / kWarpSize *
                                plan.weight_blocks * plan.input_blocks);
  } else if (threadIdx.x == Tile::kMultipliers) {
    PrefetchTensorMap(plan.weights);
    PrefetchTensorMap(plan.inputs);
    if (plan.product.out.dtype != DType::kFloat32) {
      PrefetchTensorMap(plan.results);
    }
  }
  __syncthreads();
  MeetCluster();

  // The shuffle shows the compiler that a warp does not diverge.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  if (warp >= 4 * Tile::kGroups) {
    if constexpr (Tile::kTakesRegisters) {
      GiveUpRegisters<Tile::kLoaderRegisters>();
    }
    if (warp == 4 * Tile::kGroups) {
      LoadTiles<Tile, /*kWeights=*/true>(plan, ring);
    } else if (warp == 4 * Tile::kGroups + 1) {
      LoadTiles<Tile, /*kWeights=*/false>(plan, ring);
    }
  } else {
    if constexpr (Tile::kTakesRegisters) TakeRegisters<Tile::kRegisters>();
    MultiplyTiles(plan, ring, warp / 4);
  }
#endif
}

}  // namespace baton::kernels::cuda::warpgroup_gemm

#endif  // BATON_KERNELS_CUDA_GEMM_WARPGROUP_KERNEL_CUH_
