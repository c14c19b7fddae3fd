// A product whose few input rows stay in shared memory while its weights pass.
//
// What counts is the time from the end of the kernel before to the last store,
// so a block's warps each have one task, and do all they can before that end:
//  - the loader has the copy engine fill a ring of stages with weights;
//  - four feeders bring in the inputs, or add and norm them;
//  - each multiplier runs the chains of tensor-core steps of 16 weight rows.
#ifndef BATON_KERNELS_CUDA_GEMM_FEW_ROWS_KERNEL_CUH_
#define BATON_KERNELS_CUDA_GEMM_FEW_ROWS_KERNEL_CUH_

#include <cstdint>

#include "kernels/cuda/gemm_few_rows_ring.cuh"
#include "kernels/cuda/rms_norm.cuh"

namespace baton::kernels::cuda::few_rows {

inline constexpr int kMaxThreads = kFeeders + kWarpSize + 2 * kMaxTileRows;

#if __CUDA_ARCH__ >= 900

// Where the feeders hand the inputs to the multipliers.
__device__ inline void AnnounceInputs(int threads) {
  asm volatile("barrier.arrive 1, %0;" ::"r"(threads) : "memory");
}

__device__ inline void AwaitInputs(int threads) {
  asm volatile("barrier.sync 1, %0;" ::"r"(threads) : "memory");
}

__device__ inline void CopyInputs(const Args& args, uint32_t inputs) {
  const Rows& x = args.product.x;
  const int first = threadIdx.x * kChunk;
  const BFloat16* from = RowOf(x, 0) + first;
  uint32_t to = inputs + first * sizeof(BFloat16);
  int cols = x.cols - first;
  int threads = blockDim.x - kWarpSize;
  PadInputs(args, inputs);
  Settle(from, to, cols, threads);
  AwaitEarlierKernels();
  int row = 0;
#pragma unroll 1
  do {
#pragma unroll 1
    for (int col = 0; col < cols; col += 4 * kQuadCols) {
#pragma unroll
      for (int at = col; at < col + 4 * kQuadCols; at += kQuadCols) {
        if (at < cols) CopyAsync(to + at * sizeof(BFloat16), from + at, true);
      }
    }
    from += x.stride;
    to += args.plan.input_row_bytes();
  } while (++row < x.rows);
  CommitCopies();
  AwaitCopies<0>();
  AnnounceInputs(threads);
}

// Every block norms all the rows. A thread takes a chunk of each quad.
template <int kQuads>
__device__ void NormInputs(const Args& args, uint32_t inputs,
                           Signals& signals) {
  const NormArgs& norm = args.norm;
  const Rows& x = norm.residual;
  const int warp = threadIdx.x / kWarpSize;
  const bool first_lane = threadIdx.x % kWarpSize == 0;
  const int row_quads = CeilDiv(x.cols, kQuadCols);
  float per_col = 1.f / x.cols;
  int threads = blockDim.x - kWarpSize;
  int rows[kQuads];
  uint4* residual[kQuads];
  const uint4* delta[kQuads];
  uint32_t to[kQuads];
  Floats weights[kQuads] = {};
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    rows[i] = i / row_quads;
    const int col = i % row_quads * kQuadCols + threadIdx.x * kChunk;
    const auto chunk_of = [&](const Rows& of) {
      return of.data != nullptr && rows[i] < x.rows && col < x.cols
                 ? reinterpret_cast<uint4*>(RowOf(of, rows[i]) + col)
                 : nullptr;
    };
    residual[i] = chunk_of(x);
    delta[i] = chunk_of(norm.delta);
    if (residual[i] != nullptr) weights[i] = LoadChunk(norm.weight + col);
    to[i] =
        inputs + rows[i] * args.plan.input_row_bytes() + col * sizeof(BFloat16);
    Settle(rows[i], residual[i], delta[i], to[i]);
  }
  PadInputs(args, inputs);
  Settle(per_col, threads);
  AwaitEarlierKernels();

  uint4 values[kQuads] = {};
  uint4 added[kQuads] = {};
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    if (residual[i] != nullptr) values[i] = __ldcg(residual[i]);
    if (delta[i] != nullptr) added[i] = __ldcg(delta[i]);
  }
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    if (norm.delta.data != nullptr) values[i] = AddChunks(values[i], added[i]);
  }
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    const float span = SquaresOfSpan(values[i]);
    if (first_lane) reinterpret_cast<float*>(&signals.squares[i])[warp] = span;
  }
  MeetAt<kFeeders>(2);
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    float squares = 0;
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
      const float quad = SquaresOfQuad(signals.squares[j]);
      if (rows[j] == rows[i]) squares += quad;
    }
    const uint4 normed = NormedChunk(
        values[i], NormScale(squares, per_col, norm.eps), weights[i]);
    if (residual[i] != nullptr) StoreShared(to[i], normed);
  }
  AnnounceInputs(threads);

  // The residual changes in place, so the last warp to have read these chunks
  // is the one to write them.
  if (norm.delta.data == nullptr) return;
  const unsigned last = gridDim.x - 1;
  uint32_t* readers = &args.counters->readers[warp].value;
  if (!__any_sync(kWholeWarp, first_lane && atomicInc(readers, last) == last)) {
    return;
  }
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    if (residual[i] != nullptr) __stcg(residual[i], values[i]);
  }
}

// Where a lane's four sums go: sum i is of its row i % 2 and its group i / 2.
class Outputs {
 public:
  __device__ Outputs(const Args& args, int tile, int warp) {
    const Product& product = args.product;
    const Rows& out = product.out;
    const int lane = threadIdx.x % kWarpSize;
    const int row = lane % 4 * 2;
    const int group = tile * args.plan.groups + 2 * warp;
    const int col = (product.gated ? group / 2 : group) * kGroupRows + lane / 4;
    const int second = col + (product.gated ? out.cols : kGroupRows);
    const bool has_first = col < out.cols;
    const bool has_second =
        second < product.weights.rows && 2 * warp + 1 < args.plan.groups;
    if (product.bias != nullptr) {
      if (has_first) bias_[0] = product.bias[col];
      if (has_second) bias_[1] = product.bias[second];
    }
    const int of_rows = (row < product.x.rows) + 2 * (row + 1 < product.x.rows);
    stored_ = of_rows * (has_first + 4 * (has_second && !product.gated));
    first_ = row * out.stride + col;
    Settle(stored_, first_);
  }

  __device__ void Store(const Product& product, float (&sums)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += bias_[i / 2];
    if (product.gated) {
      const auto gate = [&](int i) {
        sums[i] = Gate(product.gating, Rounded(sums[i]), Rounded(sums[i + 2]));
      };
      gate(0);
      if (product.x.rows > 1) gate(1);
    }
    if (product.out.dtype == DType::kFloat32) {
      Store(product.out, sums);
    } else {
      Store<BFloat16>(product.out, {ToBFloat16(sums[0]), ToBFloat16(sums[1]),
                                    ToBFloat16(sums[2]), ToBFloat16(sums[3])});
    }
  }

 private:
  template <typename T>
  __device__ void Store(const Rows& out, const T (&values)[4]) const {
    T* first = static_cast<T*>(out.data) + first_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      T* to = first + i % 2 * out.stride + i / 2 * kGroupRows;
      if (stored_ >> i & 1) *to = values[i];
    }
  }

  int64_t first_;
  int stored_;                    // A bit for each sum.
  float bias_[2] = {-0.f, -0.f};  // Which changes no bit.
};

// The operands of a panel's four steps.
struct Fragments {
  uint32_t weights[4][4];
  uint32_t inputs[2][4];
};

// Each step must wait for the one before, and for nothing else: operands are
// loaded a panel ahead, across stages and tiles.
__device__ inline void Multiply(const Args& args, Ring ring, uint32_t inputs,
                                int warp) {
  const Plan& plan = args.plan;
  const int lane = threadIdx.x % kWarpSize;
  // Rows that do not exist repeat others, and reach no stored output.
  const int group = min(2 * warp + lane / 8 % 2, plan.groups - 1);
  uint32_t weights_at[4];
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    weights_at[step] = ring.stages + group * kGroupBytes +
                       lane % 8 * kPanelCols * sizeof(BFloat16) +
                       ((2 * step + lane / 16) ^ lane % 8) * kChunkBytes;
    Settle(weights_at[step]);
  }
  uint32_t inputs_at =
      inputs + min(lane % 8, args.product.x.rows - 1) * plan.input_row_bytes() +
      lane / 8 * kChunkBytes;
  int stages_left =
      CeilDiv<int>(plan.tiles - blockIdx.x, gridDim.x) * plan.tile_stages;
  Settle(inputs_at, stages_left);

  Fragments fragments[2];
  const auto load_weights = [&](int panel) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      LoadMatrices(fragments[panel % 2].weights[step],
                   weights_at[step] + ring.slot * plan.stage_bytes() +
                       panel * kPanelBytes);
    }
  };
  const auto load_inputs = [&](int stage, int panel) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int col = stage * kStageCols + panel * kPanelCols + half * 32;
      LoadMatrices(fragments[panel % 2].inputs[half],
                   inputs_at + col * sizeof(BFloat16));
    }
  };

  int tile = blockIdx.x;
  Outputs outputs(args, tile, warp);
  AwaitPhase(ring.filled(), ring.parity);
  load_weights(0);
  AwaitInputs(blockDim.x - kWarpSize);
  load_inputs(0, 0);
  while (true) {
    float sums[4] = {};
    const auto multiply = [&](int panel) {
      const Fragments& operands = fragments[panel % 2];
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        WarpMma(sums, operands.weights[step],
                &operands.inputs[step / 2][step % 2 * 2]);
      }
    };
    int stage = 0;
    // All but the last panel. True if the tile has a further stage, which has
    // been filled.
    const auto begin_stage = [&] {
      const uint32_t emptied = ring.emptied();
      Ring next = ring;
      if (--stages_left > 0) next.Advance();
      bool filled = false;
#pragma unroll
      for (int panel = 0; panel < kPanels - 1; ++panel) {
        load_weights(panel + 1);
        load_inputs(stage, panel + 1);
        if (panel == 1) filled = HasPhaseEnded(next.filled(), next.parity);
        multiply(panel);
      }
      ArriveOnceSummed<16>(
          emptied, reinterpret_cast<const float*>(fragments[1].weights));
      ring = next;
      stage = stage + 1 == plan.tile_stages ? 0 : stage + 1;
      return filled && stage != 0;
    };
    const auto end_stage = [&] {
      load_weights(0);
      load_inputs(stage, 0);
      multiply(kPanels - 1);
    };
    const auto turn_stage = [&] {
      end_stage();
      return begin_stage();
    };
    // A branch that is taken holds up the chain, so the inner loop has few.
    for (bool filled = begin_stage(); stage != 0; filled = false) {
      if (!filled) AwaitPhase(ring.filled(), ring.parity);
      while (turn_stage() && turn_stage() && turn_stage()) {
      }
    }
    if (stages_left > 0) AwaitPhase(ring.filled(), ring.parity);
    end_stage();
    outputs.Store(args.product, sums);
    if (stages_left == 0) return;
    outputs = Outputs(args, tile += gridDim.x, warp);
  }
}

#endif  // __CUDA_ARCH__ >= 900

// Norms up to kQuads quads of inputs, or with 0 takes them as they are.
template <int kQuads>
__global__ void __launch_bounds__(kMaxThreads, kQuads > 2 ? 1 : 3)
    FewRowsKernel([[maybe_unused]] const __grid_constant__ CUtensorMap weights,
                  [[maybe_unused]] const __grid_constant__ Args args) {
#if __CUDA_ARCH__ >= 900
  const auto [ring, signals, inputs] = EnterBlock(weights, args.plan);
  const int warp = WarpOfThread();
  constexpr int kLoader = kFeeders / kWarpSize;
  if (warp > kLoader) {
    Multiply(args, ring, inputs, warp - kLoader - 1);
  } else if (warp == kLoader) {
    if (threadIdx.x == kFeeders) LoadWeights(weights, args, ring);
  } else if constexpr (kQuads > 0) {
    NormInputs<kQuads>(args, inputs, signals);
  } else {
    CopyInputs(args, inputs);
  }
#endif
}

}  // namespace baton::kernels::cuda::few_rows

#endif  // BATON_KERNELS_CUDA_GEMM_FEW_ROWS_KERNEL_CUH_
