// What the kernels for few rows share: a block's memory, and the thread that
// has the copy engine fill a ring of stages there with weights.
#ifndef BATON_KERNELS_CUDA_GEMM_FEW_ROWS_RING_CUH_
#define BATON_KERNELS_CUDA_GEMM_FEW_ROWS_RING_CUH_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/gemm_few_rows.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/rms_norm.cuh"
#include "kernels/cuda/tensor_copy.cuh"

namespace baton::kernels::cuda::few_rows {

inline constexpr int kMaxRows = 4;
inline constexpr int kMaxTileRows = 64;
inline constexpr int kMaxStages = 16;
inline constexpr int kMaxQuads = 4;  // Of all the rows that are normed.
inline constexpr int kFeeders = kQuadCols / kChunk;

// A stage is a tile's groups of eight weight rows, and a group is four panels
// of 64 columns. A gated tile alternates gate and up groups, which puts both
// halves of an output in one thread.
inline constexpr int kGroupRows = 8;
inline constexpr int kPanelCols = 64;
inline constexpr int kPanels = 4;
inline constexpr int kStageCols = kPanels * kPanelCols;
inline constexpr int kPanelBytes = kGroupRows * kPanelCols * sizeof(BFloat16);
inline constexpr int kGroupBytes = kPanels * kPanelBytes;

struct Signals {
  uint64_t filled[kMaxStages];
  uint64_t emptied[kMaxStages];
  float4 squares[kMaxQuads];
};

// Shared memory holds the stages, the Signals and then the inputs. Block i
// takes tile i, and every gridDim.x-th after it.
struct Plan {
  __host__ __device__ int multipliers() const { return CeilDiv(groups, 2); }
  __host__ __device__ int stage_bytes() const { return groups * kGroupBytes; }
  // Padded with zeros to whole stages. One more chunk spreads the rows over the
  // banks.
  __host__ __device__ int input_row_bytes() const {
    return tile_stages * kStageCols * sizeof(BFloat16) + kChunkBytes;
  }

  int groups;  // In a tile.
  int tiles;
  int tile_stages;  // How many stages a tile's columns fill.
  int ring_stages;
  int stages_in_flight;  // At most ring_stages.
};

struct Args {
  Product product;
  NormArgs norm;
  NormCounters* counters;
  Plan plan;
};

#if __CUDA_ARCH__ >= 900

// Has the compiler compute `values` here, while there is time, and not where
// they are used.
template <typename T>
__device__ inline void Settle(T& value) {
  if constexpr (sizeof(T) == sizeof(uint64_t)) {
    asm volatile("" : "+l"(value));
  } else if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
}

template <typename... T>
__device__ inline void Settle(T&... values) {
  (Settle(values), ...);
}

// One role's place in the ring.
struct Ring {
  __device__ uint32_t filled() const { return barriers + slot * kBarrierBytes; }
  __device__ uint32_t emptied() const {
    return filled() + offsetof(Signals, emptied);
  }
  __device__ void Advance() {
    if (++slot < size) return;
    slot = 0;
    parity ^= 1;
  }

  uint32_t stages;
  uint32_t barriers;
  int size;
  int slot = 0;
  uint32_t parity = 0;
};

struct Memory {
  Ring ring;
  Signals& signals;
  uint32_t inputs;
};

// Every thread begins with this. Thread kFeeders is the loader.
__device__ inline Memory EnterBlock(const CUtensorMap& weights,
                                    const Plan& plan) {
  extern __shared__ __align__(1024) char few_rows_shared[];
  ReleaseNextKernel();
  auto& signals = *reinterpret_cast<Signals*>(
      few_rows_shared + plan.ring_stages * plan.stage_bytes());
  if (threadIdx.x < kMaxStages) {
    InitBarrier(SharedAddress(&signals.filled[threadIdx.x]), 1);
    InitBarrier(SharedAddress(&signals.emptied[threadIdx.x]),
                plan.multipliers());
  }
  if (threadIdx.x == kFeeders) PrefetchTensorMap(weights);
  __syncthreads();
  return {{SharedAddress(few_rows_shared), SharedAddress(&signals),
           plan.ring_stages},
          signals,
          SharedAddress(&signals + 1)};
}

// The shuffle tells the compiler that a warp's lanes take the same branches.
__device__ inline int WarpOfThread() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
}

__device__ inline void LoadWeights(const CUtensorMap& weights, const Args& args,
                                   Ring ring) {
  const Plan& plan = args.plan;
  const int groups = plan.groups / (args.product.gated ? 2 : 1);
  const uint64_t policy = CachePolicy(/*once=*/true);
  Ring oldest = ring;
  int started = 0;
  for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    for (int stage = 0; stage < plan.tile_stages; ++stage, ring.Advance()) {
      if (started++ >= plan.stages_in_flight) {
        AwaitPhase(oldest.filled(), oldest.parity);
        oldest.Advance();
      }
      AwaitPhase(ring.emptied(), ring.parity ^ 1);
      ArriveExpecting(ring.filled(), plan.stage_bytes());
      LoadBox<5>(ring.stages + ring.slot * plan.stage_bytes(), weights,
                 {0, 0, stage * kPanels, 0, tile * groups}, ring.filled(),
                 policy);
    }
  }
}

// By the feeders: the zeros after each row of inputs.
__device__ inline void PadInputs(const Args& args, uint32_t inputs) {
  const Rows& x = args.product.x;
  const int col = x.cols + threadIdx.x * kChunk;
  if (col >= args.plan.tile_stages * kStageCols) return;
  for (int row = 0; row < x.rows; ++row) {
    StoreShared(
        inputs + row * args.plan.input_row_bytes() + col * sizeof(BFloat16),
        {});
  }
}

#endif  // __CUDA_ARCH__ >= 900

}  // namespace baton::kernels::cuda::few_rows

#endif  // BATON_KERNELS_CUDA_GEMM_FEW_ROWS_RING_CUH_
