// A product of few rows with so few weights that a block holds all its share.
// Its time is that of its one chain of tensor-core steps.
//
// The inputs take a warpgroup product's 64-row side, from the first warp's
// registers, and 16 weight rows the other. Such a step can follow the one
// before it after 13 cycles, and a WarpMma only after 24. The feeders multiply.
#ifndef BATON_KERNELS_CUDA_GEMM_NARROW_KERNEL_CUH_
#define BATON_KERNELS_CUDA_GEMM_NARROW_KERNEL_CUH_

#include <cstdint>

#include "kernels/cuda/gemm_few_rows_ring.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::few_rows {

inline constexpr int kNarrowGroups = 2;
inline constexpr int kNarrowThreads = kFeeders + kWarpSize;
inline constexpr int kNarrowQuads = kMaxStages * kStageCols / kQuadCols;
// How far past the inputs it reads.
inline constexpr int kNarrowOverrunBytes = kPanelCols * sizeof(BFloat16);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Through registers, which is a little sooner than CopyAsync. `from` and `to`
// are this thread's first chunk.
__device__ inline void FetchInputs(const Args& args, const BFloat16* from,
                                   uint32_t to) {
  const Rows& x = args.product.x;
  const int cols = x.cols - threadIdx.x * kChunk;
  uint4 chunks[kMaxRows][kNarrowQuads];
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int row = 0; row < kMaxRows; ++row) {
      if (row > 0 && row == x.rows) break;
#pragma unroll
      for (int quad = 0; quad < kNarrowQuads; ++quad) {
        const int col = quad * kQuadCols;
        if (col < cols) visit(chunks[row][quad], row, col);
      }
    }
  };
  for_each_chunk([&](uint4& chunk, int row, int col) {
    chunk = __ldcg(reinterpret_cast<const uint4*>(from + row * x.stride + col));
  });
  for_each_chunk([&](uint4 chunk, int row, int col) {
    StoreShared(to + row * args.plan.input_row_bytes() + col * sizeof(BFloat16),
                chunk);
  });
}

// Of one step of the stage at chunk `stage` of shared memory. Only the lower
// half varies, which spares each step a 64-bit sum.
__device__ inline uint64_t WeightsDescriptor(uint32_t stage, int panel,
                                             int step) {
  constexpr uint32_t kSwizzle128 = 1 << 30;
  constexpr uint64_t kUpper = kGroupBytes / kChunkBytes | kSwizzle128;
  return kUpper << 32 |
         (stage + panel * (kPanelBytes / kChunkBytes) + 2 * step);
}

// `from` is this lane's row of the first step's inputs, as LoadMatrices takes
// it. They are loaded a panel ahead, into registers that the third panel before
// has finished with. The other warps' rows reach no stored output.
__device__ inline void MultiplyNarrowTile(const Plan& plan, uint32_t stages,
                                          bool first_warp, uint32_t from,
                                          float (&sums)[4 * kNarrowGroups]) {
  constexpr int kSteps = kPanelCols / 16;
  uint32_t inputs[kPanels][kSteps][4];
  // Any values will do, and these take no time.
  for (auto& panel : inputs) {
    for (auto& step : panel) {
      for (uint32_t& word : step) asm volatile("" : "=r"(word));
    }
  }
  const auto load = [&](int panel) {
    if (!first_warp) return;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      LoadMatrices(inputs[panel % kPanels][step],
                   from + (panel * kSteps + step) * 2 * kChunkBytes);
    }
  };
  uint32_t stage = (stages & 0x3ffff) / kChunkBytes;
  load(0);
  Pin(sums);
  int left = plan.tile_stages;
#pragma unroll 1
  do {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      AwaitWarpgroupMma<2>();
      load(panel + 1);
      BeginWarpgroupMma();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        WarpgroupMmaFromRegisters<kNarrowGroups * kGroupRows, false>(
            sums, inputs[panel][step], WeightsDescriptor(stage, panel, step));
      }
      CommitWarpgroupMma();
    }
    stage += kNarrowGroups * kGroupBytes / kChunkBytes;
    from += kStageCols * sizeof(BFloat16);
  } while (--left > 0);
  AwaitWarpgroupMma<0>();
  Pin(sums);
}

#endif  // __CUDA_ARCH_FEAT_SM90_ALL

// For a product without gate or bias, to whole chunks of bfloat16.
__global__ void __launch_bounds__(kNarrowThreads)
    NarrowKernel([[maybe_unused]] const __grid_constant__ CUtensorMap weights,
                 [[maybe_unused]] const __grid_constant__ Args args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const Memory memory = EnterBlock(weights, args.plan);
  const int warp = WarpOfThread();
  if (warp == kFeeders / kWarpSize) {
    if (threadIdx.x == kFeeders) LoadWeights(weights, args, memory.ring);
    return;
  }

  const Rows& x = args.product.x;
  const Rows& out = args.product.out;
  const int lane = threadIdx.x % kWarpSize;
  const int row = threadIdx.x / 4;
  const int col = blockIdx.x * kNarrowGroups * kGroupRows;
  const BFloat16* chunk = RowOf(x, 0) + threadIdx.x * kChunk;
  uint32_t operands = memory.inputs + lane / 16 * kChunkBytes +
                      min(lane % 8, x.rows - 1) * args.plan.input_row_bytes();
  auto* pairs = reinterpret_cast<uint32_t*>(RowOf(out, row) + col) + lane % 4;
  Settle(chunk, operands, pairs);
  PadInputs(args, memory.inputs);
  if (threadIdx.x < args.plan.tile_stages) {
    AwaitPhase(SharedAddress(&memory.signals.filled[threadIdx.x]), 0);
  }
  __syncwarp();
  AwaitEarlierKernels();

  FetchInputs(args, chunk, memory.inputs + threadIdx.x * kChunkBytes);
  MeetAt<kFeeders>(1);
  float sums[4 * kNarrowGroups] = {};
  MultiplyNarrowTile(args.plan, memory.ring.stages, warp == 0, operands, sums);
#pragma unroll
  for (int group = 0; group < kNarrowGroups; ++group) {
    if (row >= x.rows || col + group * kGroupRows >= out.cols) continue;
    __stcg(pairs + 4 * group, PackPair(sums[4 * group], sums[4 * group + 1]));
  }
#endif
}

}  // namespace baton::kernels::cuda::few_rows

#endif  // BATON_KERNELS_CUDA_GEMM_NARROW_KERNEL_CUH_
