// A dense FP8 product that streams its weights once, as GemmKernel does: the
// card is filled by giving each block few outputs, and the weights are fetched
// while the kernel before still runs. Four warps multiply, and each stage has a
// warp of its own that fills it.
//
// For the fewest rows every block quantises the inputs for itself, which is
// quicker than waiting for another kernel to.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/quantized/inputs.cuh"
#include "kernels/cuda/quantized/steps.cuh"

namespace baton::kernels::cuda {
namespace {

// The tensor cores take 64 lines. With 32, they also multiply whatever follows,
// and the results are dropped.
template <int kLineCount, int kSlotCount, int kStageCount>
struct Tile {
  static constexpr int kLines = kLineCount;
  static constexpr int kSlots = kSlotCount;
  static constexpr int kStages = kStageCount;
  static constexpr bool kFused = kSlots == 8;
  static constexpr int kSteps = 128 / kLines;  // In a stage.
  static constexpr int kGroups = kLines / 8;   // Lines that share a scale.
  static constexpr int kThreads = kGroupThreads + kStages * kWarpSize;

  static constexpr int kWeightBytes = kLines * kLineBytes;  // Of a step.
  static constexpr int kInputBytes = kSlots * kLineBytes;
  struct Stage {
    std::byte weights[kSteps][kWeightBytes];
    std::byte inputs[kSteps][kInputBytes];
  };
  struct alignas(16) Notes {
    float weight_scales[kSteps][8];
    float input_scales[kSteps][kSlots];
    uint64_t full;
    uint64_t free;
  };
  struct Shared {
    Stage stages[kStages];
    Notes notes[kStages];
  };
  static constexpr int kSharedBytes = sizeof(Shared) + 1024;
  // Registers are rationed for this many on a multiprocessor.
  static constexpr int kBlocks = kSharedBytes < 75 * 1024 ? 3 : 2;
};

// A block's share of the product.
struct Share {
  // The matrix's row at the start of a group of lines. A gated tile alternates
  // gates and ups, which puts both halves of an output in one thread.
  __device__ int OutputOf(int group) const {
    return first_output + (gated ? group / 2 : group) * 8;
  }
  // Groups past the edge repeat the last.
  __device__ int LineOf(int group) const {
    return min(OutputOf(group), (product.out.cols - 1) / 8 * 8) +
           (gated && group % 2 != 0 ? product.out.cols : 0);
  }
  __device__ const std::byte* PanelOf(int line) const {
    return product.weights.Step(0, line / kPanelLines, 0);
  }

  const QuantizedProduct& product;
  const Rows& x;
  bool gated;
  int first_output;
  int first_row;
  int rows;
};

// A stage is full after one arrival for its weights, and one for the rest.
constexpr int kFillerArrivals = 2;

template <typename Tile>
class StageFiller {
 public:
  __device__ StageFiller(const Share& share, typename Tile::Stage& stage,
                         typename Tile::Notes& notes)
      : share_(share), stage_(stage), notes_(notes) {}

  __device__ void Run(int step) {
    constexpr int kRound = Tile::kStages * Tile::kSteps;
    if (step >= steps_) return AwaitEarlierKernels();
    float scale = LoadScale(step);
    CopyWeights(step);
    AwaitEarlierKernels();
    if constexpr (Tile::kFused) LoadInputs(step);
    for (uint32_t parity = 0;; parity ^= 1) {
      int input_bytes = 0;
      if constexpr (Tile::kFused) {
        QuantizeInputs();
      } else {
        input_bytes = CopyInputs(step);
      }
      if (own_step_ < Tile::kSteps) {
        notes_.weight_scales[own_step_][own_group_] = scale;
      }
      Publish(input_bytes);

      step += kRound;
      if (step >= steps_) return;
      scale = LoadScale(step);
      if constexpr (Tile::kFused) LoadInputs(step);
      AwaitPhase(SharedAddress(&notes_.free), parity);
      CopyWeights(step);
    }
  }

 private:
  static constexpr int kGroupBytes = 8 * kLineBytes;

  // A lane has one group of one step.
  __device__ float LoadScale(int first_step) const {
    const int step = min(first_step + own_step_, steps_ - 1);
    const int line = share_.LineOf(own_group_);
    return reinterpret_cast<const float*>(
        share_.PanelOf(line) + step * kFp8StepBytes +
        kPanelStepBytes)[line % kPanelLines / 8];
  }

  __device__ const std::byte* LinesOf(int group) const {
    const int line = share_.LineOf(group);
    return share_.PanelOf(line) + line % kPanelLines * kLineBytes;
  }

  __device__ int StepsFrom(int first_step) const {
    return min(int{Tile::kSteps}, steps_ - first_step);
  }

  // CopyInputs leaves rows past the end as they are: they reach no stored
  // output. It returns the bytes that will report to the barrier.
#if __CUDA_ARCH__ >= 900
  __device__ void CopyWeights(int first_step) const {
    const int count = StepsFrom(first_step);
    if (lane_ == 0) ArriveExpecting(full_, count * Tile::kWeightBytes);
    __syncwarp();
    // Unless they are gated, a step's lines lie together in one panel.
    if (own_step_ >= count || (own_group_ != 0 && !share_.gated)) return;
    CopyBulk(
        SharedAddress(stage_.weights[own_step_]) + own_group_ * kGroupBytes,
        LinesOf(own_group_) + (first_step + own_step_) * kFp8StepBytes,
        share_.gated ? kGroupBytes : Tile::kWeightBytes, full_, policy_);
  }

  __device__ int CopyInputs(int first_step) const {
    const PackedSlots& inputs = share_.product.inputs;
    const int count = StepsFrom(first_step);
    const int line_bytes = share_.rows * kLineBytes;
    const int scale_bytes = RoundUp(share_.rows, 4) * sizeof(float);
    if (lane_ < count) {
      const int step = first_step + lane_;
      CopyBulk(SharedAddress(stage_.inputs[lane_]),
               inputs.Step(step) + share_.first_row * kLineBytes, line_bytes,
               full_);
      CopyBulk(SharedAddress(notes_.input_scales[lane_]),
               inputs.scales + step * inputs.slots + share_.first_row,
               scale_bytes, full_);
    }
    return count * (line_bytes + scale_bytes);
  }

  __device__ void Publish(int input_bytes) const {
    if constexpr (Tile::kFused) PublishToWarpgroupMma();
    __syncwarp();
    if (lane_ == 0) ArriveExpecting(full_, input_bytes);
  }
#else
  static constexpr int kWarpBytes = kWarpSize * kChunkBytes;

  __device__ void CopyWeights(int first_step) const {
    if (lane_ == 0) Arrive(full_);
    const int own = lane_ * kChunkBytes;
#pragma unroll
    for (int group = 0; group < Tile::kGroups; ++group) {
      const std::byte* from = LinesOf(group) + first_step * kFp8StepBytes + own;
#pragma unroll
      for (int i = 0; i < Tile::kSteps; ++i) {
        if (i >= StepsFrom(first_step)) break;
#pragma unroll
        for (int at = 0; at < kGroupBytes; at += kWarpBytes) {
          CopyAsync(
              SharedAddress(stage_.weights[i]) + group * kGroupBytes + at + own,
              from + i * kFp8StepBytes + at, true, policy_);
        }
      }
    }
  }

  __device__ int CopyInputs(int first_step) const {
    const PackedSlots& inputs = share_.product.inputs;
    const int own = lane_ * kChunkBytes;
#pragma unroll
    for (int i = 0; i < Tile::kSteps; ++i) {
      const int step = first_step + i;
      if (step >= steps_) break;
      const std::byte* from = inputs.Step(step) + share_.first_row * kLineBytes;
#pragma unroll
      for (int at = 0; at < Tile::kInputBytes; at += kWarpBytes) {
        if (at + own >= share_.rows * kLineBytes) break;
        CopyAsync(SharedAddress(stage_.inputs[i]) + at + own, from + at + own,
                  true);
      }
      if (4 * lane_ < share_.rows) {
        CopyAsync(
            SharedAddress(notes_.input_scales[i]) + own,
            inputs.scales + step * inputs.slots + share_.first_row + 4 * lane_,
            true);
      }
    }
    return 0;
  }

  __device__ void Publish(int /*input_bytes*/) const {
    CommitCopies();
    AwaitCopies<0>();
    __syncwarp();
    if (lane_ == 0) Arrive(full_);
  }
#endif

  // Calls body(row, chunk, bits) for this lane's chunks of a stage.
  template <typename Body>
  __device__ void ForEachChunk(const Body& body) {
#pragma unroll
    for (int row = 0; row < kMaxFusedRows; ++row) {
      if (row >= share_.rows) break;
#pragma unroll
      for (int i = 0; i < kChunksPerLane; ++i) {
        body(row, i * kWarpSize + lane_, bits_[row][i]);
      }
    }
  }

  __device__ void LoadInputs(int first_step) {
    ForEachChunk([&](int row, int chunk, uint4& bits) {
      const int col = first_step * kStepCols + chunk * kChunk;
      bits = col < share_.x.cols
                 ? *reinterpret_cast<const uint4*>(RowOf(share_.x, row) + col)
                 : uint4{};
    });
  }

  __device__ void QuantizeInputs() {
    ForEachChunk([&](int row, int chunk, uint4& bits) {
      const auto [codes, scale] = QuantizeChunk(bits);
      const int step = chunk / kStepChunks;
      *reinterpret_cast<uint2*>(
          &stage_.inputs[step][OffsetOfCodes(row, chunk)]) = codes;
      if (chunk % kStepChunks == 0) notes_.input_scales[step][row] = scale;
    });
  }

  static constexpr int kChunksPerLane = Tile::kSteps * kStepChunks / kWarpSize;

  const Share& share_;
  typename Tile::Stage& stage_;
  typename Tile::Notes& notes_;
  const uint32_t full_ = SharedAddress(&notes_.full);
  const uint64_t policy_ = CachePolicy(share_.rows == share_.x.rows);
  const int steps_ = share_.product.weights.steps;
  const int lane_ = threadIdx.x % kWarpSize;
  const int own_step_ = lane_ / Tile::kGroups;
  const int own_group_ = lane_ % Tile::kGroups;
  uint4 bits_[kMaxFusedRows][kChunksPerLane] = {};
};

template <typename Tile>
__device__ void StoreSums(const Share& share, const LineFactors& factors,
                          const float (&sums)[Tile::kSlots / 2]) {
  const Rows& out = share.product.out;
  const int lane = threadIdx.x % kWarpSize;
  const int first_group = threadIdx.x / kWarpSize * 2;
  if (first_group >= Tile::kGroups) return;
#pragma unroll
  for (int i = 0; i < Tile::kSlots / 2; ++i) {
    const int half = i % 4 / 2;
    const int slot = i / 4 * 8 + lane % 4 * 2 + i % 2;
    const int col = share.OutputOf(first_group + half) + lane / 4;
    if (slot >= share.rows || col >= out.cols) continue;
    float value = factors.Finish(sums[i], half);
    if (share.gated) {
      if (half == 1) continue;
      value = Gate(share.product.gating, Rounded(value),
                   Rounded(factors.Finish(sums[i | 2], 1)));
    }
    StoreElement(out, share.first_row + slot, col, value);
  }
}

template <typename Tile>
__device__ void MultiplyStages(const Share& share,
                               typename Tile::Shared& shared) {
  const QuantizedProduct& product = share.product;
  const int lines = product.out.cols * (share.gated ? 2 : 1);
  LineFactors factors;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = share.LineOf(threadIdx.x / kWarpSize * 2 + half) +
                     threadIdx.x % kWarpSize / 4;
    factors.scales[half] =
        product.weights.RowScales(0, line / kPanelLines)[line % kPanelLines];
    if (product.bias != nullptr && line < lines) {
      factors.biases[half] = product.bias[line];
    }
  }
  AwaitEarlierKernels();

  float sums[Tile::kSlots / 2] = {};
  float parts[Tile::kSteps][Tile::kSlots / 2] = {};
  int index = 0;
  uint32_t parity = 0;
#pragma unroll 1
  for (int step = 0; step < product.weights.steps; step += Tile::kSteps) {
    auto& notes = shared.notes[index];
    AwaitPhase(SharedAddress(&notes.full), parity);
    __syncwarp();
    MultiplyFp8<Tile::kSlots>(
        parts, SharedAddress(shared.stages[index].weights), Tile::kWeightBytes,
        SharedAddress(shared.stages[index].inputs));
    const auto add = [&](int count) {
#pragma unroll
      for (int i = 0; i < Tile::kSteps; ++i) {
        if (i >= count) break;
        AddScaled<Tile::kSlots>(
            sums, parts[i],
            LoadLineScales(SharedAddress(notes.weight_scales[i]),
                           threadIdx.x / kWarpSize * 16),
            SharedAddress(notes.input_scales[i]));
      }
    };
    // A whole stage has no branches, so its loads overlap.
    if (const int left = product.weights.steps - step; left >= Tile::kSteps) {
      add(Tile::kSteps);
    } else {
      add(left);
    }
    ArriveOnceSummed<Tile::kSlots / 2>(SharedAddress(&notes.free), sums);
    if (++index == Tile::kStages) {
      index = 0;
      parity ^= 1;
    }
  }
  StoreSums<Tile>(share, factors, sums);
}

// Blocks that share weights are neighbours, and so find them in L2.
template <typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocks)
    FewRowsKernel(const __grid_constant__ QuantizedProduct product,
                  const __grid_constant__ Rows x, bool gated,
                  unsigned row_tiles) {
  extern __shared__ char few_rows_memory[];
  ReleaseNextKernel();
  auto& shared = *reinterpret_cast<typename Tile::Shared*>(
      few_rows_memory + (0 - SharedAddress(few_rows_memory)) % 1024);
  if (threadIdx.x < Tile::kStages) {
    InitBarrier(SharedAddress(&shared.notes[threadIdx.x].full),
                kFillerArrivals);
    InitBarrier(SharedAddress(&shared.notes[threadIdx.x].free),
                kGroupThreads / kWarpSize);
  }
  __syncthreads();
  const int first_row = blockIdx.x % row_tiles * Tile::kSlots;
  const int first_line = blockIdx.x / row_tiles * Tile::kLines;
  const Share share = {product,   x,
                       gated,     gated ? first_line / 2 : first_line,
                       first_row, min(int{Tile::kSlots}, x.rows - first_row)};
  if (threadIdx.x < kGroupThreads) {
    MultiplyStages<Tile>(share, shared);
  } else {
    const int index = (threadIdx.x - kGroupThreads) / kWarpSize;
    StageFiller<Tile>(share, shared.stages[index], shared.notes[index])
        .Run(index * Tile::kSteps);
  }
}

template <typename Tile>
int64_t BlocksOf(const QuantizedProduct& product, Rows x, bool gated) {
  const int lines = product.out.cols * (gated ? 2 : 1);
  return int64_t{CeilDiv(x.rows, Tile::kSlots)} * CeilDiv(lines, Tile::kLines);
}

template <typename Tile>
cudaError_t LaunchTiles(const Queue& queue, const QuantizedProduct& product,
                        Rows x, bool gated) {
  const unsigned row_tiles = CeilDiv(x.rows, Tile::kSlots);
  return Launch<FewRowsKernel<Tile>>(
      queue,
      {BlocksOf<Tile>(product, x, gated), Tile::kThreads, Tile::kSharedBytes},
      product, x, gated, row_tiles);
}

}  // namespace

cudaError_t LaunchFewRows(const Queue& queue, const QuantizedProduct& product,
                          Rows x, bool gated) {
  // A block waits for memory once in each round of its stages. So the smallest
  // tile wins if all its blocks run at once, and one alone takes more stages.
  const auto fits = [&]<typename Tile>(Tile, int blocks_at_once) {
    return queue.max_shared_bytes >= Tile::kSharedBytes &&
           BlocksOf<Tile>(product, x, gated) <=
               blocks_at_once * queue.multiprocessors;
  };
  const auto launch = [&]<typename Tile>(Tile) {
    return LaunchTiles<Tile>(queue, product, x, gated);
  };
  if (x.rows <= kMaxFusedRows) {
    if (constexpr Tile<32, 8, 7> tile; fits(tile, 1)) return launch(tile);
    if (constexpr Tile<32, 8, 5> tile; fits(tile, 2)) return launch(tile);
    return launch(Tile<64, 8, 4>{});
  }
  if (constexpr Tile<32, 16, 4> tile; fits(tile, 2)) return launch(tile);
  if (x.rows <= 16) return launch(Tile<64, 16, 3>{});
  if (constexpr Tile<64, 32, 4> tile; x.rows <= 32 || fits(tile, 2))
    return launch(tile);
  return launch(Tile<64, 64, 3>{});
}

}  // namespace baton::kernels::cuda
