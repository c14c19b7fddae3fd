// The grouped product of product.cu on sm_100a's tensor cores. One warp copies
// stages, and one has each multiplied into a buffer in tensor memory. Eight
// scale those steps' sums and add them in float32, first to last.
//
// FP8 has the portable path's layouts, and FP4 those of fp4_blocks.cuh.
#include "kernels/cuda/experts/pipeline.cuh"
#include "kernels/cuda/quantized/fp4_blocks.cuh"
#include "kernels/cuda/quantized/item_results.cuh"
#include "kernels/cuda/quantized/tensor_memory.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = kPipelineThreads + kWarpSize;

// A stage holds a tile's lines, a panel's step and the tile's scales. In FP4 it
// also has the tile's group scales, by slot and then again as four tables.
template <bool kIsFp8, int kSlotCount>
struct Tile {
  static constexpr bool kFp8 = kIsFp8;
  static constexpr int kSlots = kSlotCount;
  static constexpr int kBlocks = kSlots == kNarrowTileSlots ? 2 : 1;

  static constexpr int kWeightsAt = kSlots * kLineBytes;
  static constexpr int kWeightBytes = kFp8 ? kFp8StepBytes : kFourBitStepBytes;
  static constexpr int kScalesAt = kWeightsAt + kWeightBytes;
  static constexpr int kGroupsAt = kScalesAt + kSlots * sizeof(float);
  static constexpr int kTablesAt = kGroupsAt + kSlots * kChunkBytes;
  static constexpr int kStageBytes = RoundUp(
      kFp8 ? kGroupsAt : kTablesAt + 4 * kScaleTableBytes, kStageAlignment);
};

#ifdef BATON_HAS_TENSOR_MEMORY

// The ring of buffers in tensor memory, and one role's place in it. A buffer
// has a column of sums for each slot, and then room for six tables of scales.
struct Buffers {
  static constexpr int kCount = 3;
  static constexpr int kTableColumns = 4;
  static constexpr int kScaleColumns = 32;

  __device__ uint32_t current() const { return first + index * columns; }
  __device__ uint32_t full() const {
    return barriers + index * 2 * kBarrierBytes;
  }
  __device__ uint32_t free() const { return full() + kBarrierBytes; }

  __device__ void Advance() {
    if (++index < kCount) return;
    index = 0;
    parity ^= 1;
  }

  uint32_t barriers;
  int columns;
  uint32_t first = 0;
  int index = 0;
  uint32_t parity = 0;
};

// Describes lines of 128, 64 or 16 bytes in shared memory. The longer two have
// their chunks XORed.
template <int kBytes>
__device__ uint64_t DescribeLines(uint32_t address) {
  constexpr uint64_t kEightLines = 8 * kBytes >> 4;
  constexpr uint64_t kVersion = 1;
  constexpr uint64_t kSwizzle = kBytes == 128 ? 2 : kBytes == 64 ? 4 : 0;
  return (address & 0x3ffff) >> 4 | kEightLines << 32 | kVersion << 46 |
         kSwizzle << 61;
}

// Describes a product of a panel by at least `slots`, with float32 sums.
__device__ uint32_t DescribeProduct(Encoding encoding, int slots) {
  constexpr uint32_t kFloatSums = 1 << 4;
  constexpr uint32_t kBothE2M1 = 1 << 7 | 1 << 10;
  constexpr uint32_t kExponentScales = 1 << 23;
  const uint32_t shape = RoundUp(slots, 16) / 8 << 17 | kPanelLines / 16 << 24;
  if (encoding == Encoding::kFp8) return shape | kFloatSums;
  return shape | kBothE2M1 |
         (encoding == Encoding::kMxFp4 ? kExponentScales : 0);
}

// The rest of a stage keeps old values, which reach no stored output.
template <typename Tile>
__device__ void CopyItem(const QuantizedProduct& product, const Item& item,
                         Ring& ring) {
  const PackedSlots& inputs = product.inputs;
  for (int step = 0; step < product.weights.steps; ++step, ring.Advance()) {
    const uint32_t stage = ring.current();
    const int first = step * inputs.slots + item.first_slot;
    const Piece weights = {stage + Tile::kWeightsAt,
                           product.weights.Step(item.expert, item.panel, step),
                           Tile::kWeightBytes};
    const Piece lines = {stage,
                         inputs.Step(step) + item.first_slot * kLineBytes,
                         item.slots * kLineBytes};
    const Piece scales = {stage + Tile::kScalesAt, inputs.scales + first,
                          RoundUp(item.slots, 4) * 4};
    if constexpr (Tile::kFp8) {
      FillStage(ring, {weights, lines, scales});
    } else {
      FillStage(ring, {weights,
                       lines,
                       scales,
                       {stage + Tile::kGroupsAt, inputs.group_scales + first,
                        item.slots * kChunkBytes}});
    }
  }
}

// A tile may start at any multiple of 8 slots, so its tables cannot be made
// ahead. Table i takes word i of each slot.
template <typename Tile>
__device__ void MakeScaleTables(uint32_t stage) {
  const uint32_t own = stage + threadIdx.x % kWarpSize * kChunkBytes;
  uint4 of[4] = {};
#pragma unroll
  for (int i = 0; i < Tile::kSlots / kWarpSize; ++i) {
    of[i] = LoadShared(own + Tile::kGroupsAt + i * kWarpSize * kChunkBytes);
  }
  const uint32_t to = own + Tile::kTablesAt;
  StoreShared(to, {of[0].x, of[1].x, of[2].x, of[3].x});
  StoreShared(to + kScaleTableBytes, {of[0].y, of[1].y, of[2].y, of[3].y});
  StoreShared(to + 2 * kScaleTableBytes, {of[0].z, of[1].z, of[2].z, of[3].z});
  StoreShared(to + 3 * kScaleTableBytes, {of[0].w, of[1].w, of[2].w, of[3].w});
  PublishToWarpgroupMma();
  __syncwarp();
}

template <typename Tile>
__device__ void IssueStep(uint32_t stage, uint32_t sums, uint32_t instruction) {
  constexpr int kMmaBytes = 32;
  const uint32_t weights = stage + Tile::kWeightsAt;
  const auto table = [&](int index) {
    return sums + Tile::kSlots + index * Buffers::kTableColumns;
  };
  if constexpr (!Tile::kFp8) {
    MakeScaleTables<Tile>(stage);
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      CopyScaleTable(table(i), DescribeLines<kChunkBytes>(
                                   (i < 4 ? stage + Tile::kTablesAt
                                          : weights + kFourBitCodeBytes) +
                                   i % 4 * kScaleTableBytes));
    }
  }
#pragma unroll
  for (int i = 0; i < kLineBytes / kMmaBytes; ++i) {
    const uint64_t inputs = DescribeLines<kLineBytes>(stage + i * kMmaBytes);
    if constexpr (Tile::kFp8) {
      Fp8TensorMma(sums, DescribeLines<kLineBytes>(weights + i * kMmaBytes),
                   inputs, instruction, i > 0);
    } else {
      // Each half of the weights meets both terms of its inputs.
      Fp4TensorMma(sums,
                   DescribeLines<kFp4LineBytes>(weights + i % 2 * kMmaBytes),
                   inputs, instruction, i > 0, table(4 + i % 2), table(i));
    }
  }
}

template <typename Tile>
__device__ void IssueItem(const QuantizedWeights& weights, const Item& item,
                          Ring& ring, Buffers& buffers) {
  const uint32_t instruction = DescribeProduct(weights.encoding, item.slots);
  for (int step = 0; step < weights.steps; ++step) {
    AwaitPhase(ring.full(), ring.parity);
    AwaitPhase(buffers.free(), buffers.parity ^ 1);
    __syncwarp();
    FenceAfterBarrier();
    IssueStep<Tile>(ring.current(), buffers.current(), instruction);
    ArriveAfterTensorMma(buffers.full());
    ring.Advance();
    buffers.Advance();
  }
}

// Whichever role is stuck, this wait is too. It gives up after some seconds, so
// that the start-up trial ends in an error and not in a hang.
__device__ void AwaitSums(const Buffers& buffers) {
  constexpr int64_t kMaxCycles = int64_t{1} << 35;
  const int64_t start = clock64();
  while (!HasPhaseEnded(buffers.full(), buffers.parity)) {
    if (clock64() - start > kMaxCycles) __trap();
  }
}

template <typename Tile>
__device__ void AddItem(const QuantizedProduct& product, bool chunked,
                        const Item& item, Ring& ring, Buffers& buffers) {
  constexpr int kRun = 32;  // Slots in a load.
  const int warp = threadIdx.x / kWarpSize;
  const int first_line = warp % 4 * 32 + warp / 4 * 16;
  const LineFactors factors = LoadFactors(product, item, first_line);
  float sums[Tile::kSlots / 2] = {};
#pragma unroll 1
  for (int step = 0; step < product.weights.steps; ++step) {
    AwaitSums(buffers);
    AwaitPhase(ring.full(), ring.parity);  // To see the scales.
    __syncwarp();
    FenceAfterBarrier();
    const uint32_t stage = ring.current();
    const float2 of_lines =
        Tile::kFp8 ? LoadLineScales(stage + Tile::kWeightsAt + kPanelStepBytes,
                                    first_line)
                   : float2{1, 1};
#pragma unroll
    for (int slot = 0; slot < Tile::kSlots; slot += kRun) {
      if (slot >= item.slots) break;
      float part[kRun / 2];
      LoadTensorSums(part, buffers.current() + (first_line << 16) + slot);
      AddScaled<kRun>(&sums[slot / 2], part, of_lines,
                      stage + Tile::kScalesAt + slot * sizeof(float));
    }
    FinishSharedLoads();
    FenceBeforeBarrier();
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) {
      Arrive(buffers.free());
      Arrive(ring.free());
    }
    ring.Advance();
    buffers.Advance();
  }
  StoreItem<Tile::kSlots>(product, chunked, item, first_line, factors, sums);
}

__device__ void MeetOverTensorMemory() {
  __syncwarp();
  FenceBeforeBarrier();
  __syncthreads();
  FenceAfterBarrier();
}

template <typename Tile>
__global__ void __launch_bounds__(kThreads, Tile::kBlocks)
    BlockScaledKernel(const __grid_constant__ QuantizedProduct product,
                      const __grid_constant__ ExpertPlan plan, bool chunked,
                      int stages) {
  constexpr int kColumns = 512 / Tile::kBlocks;
  constexpr int kBufferColumns = Tile::kSlots + Buffers::kScaleColumns;
  static_assert(Buffers::kCount * kBufferColumns <= kColumns);
  __shared__ uint64_t barriers[2 * Buffers::kCount];
  __shared__ uint32_t first_column;
  Buffers buffers = {SharedAddress(barriers), kBufferColumns};
  if (threadIdx.x < Buffers::kCount) {
    Buffers own = buffers;
    own.index = threadIdx.x;
    InitBarrier(own.full(), 1);
    InitBarrier(own.free(), kMultiplierWarps);
  }
  Ring ring = OpenPipeline(Tile::kStageBytes, stages);
  // Not sooner, or this could take columns that the kernel before still needs.
  const bool issues = threadIdx.x >= kPipelineThreads;
  if (issues) AllocateColumns(SharedAddress(&first_column), kColumns);
  MeetOverTensorMemory();
  buffers.first = first_column;

  const auto for_each_item = [&](const auto& body) {
    ForEachItem(plan, product.weights.panels, ring,
                [&](const Item& item, Ring&) { body(item); });
  };
  if (issues) {
    for_each_item([&](const Item& item) {
      IssueItem<Tile>(product.weights, item, ring, buffers);
    });
  } else if (threadIdx.x < kMultipliers) {
    for_each_item([&](const Item& item) {
      AddItem<Tile>(product, chunked, item, ring, buffers);
    });
  } else if (threadIdx.x == kMultipliers) {
    for_each_item(
        [&](const Item& item) { CopyItem<Tile>(product, item, ring); });
  }
  MeetOverTensorMemory();
  if (issues) FreeColumns(buffers.first, kColumns);
}

#else

// Never launched: its bound tells the host that the real one is missing.
template <typename Tile>
__global__ void __launch_bounds__(kWarpSize)
    BlockScaledKernel(const __grid_constant__ QuantizedProduct,
                      const __grid_constant__ ExpertPlan, bool, int) {}

#endif  // BATON_HAS_TENSOR_MEMORY

template <typename Tile>
cudaError_t LaunchTiles(const Queue& queue, const QuantizedProduct& product,
                        const ExpertPlan& plan) {
  Grid grid = PipelineGrid(queue, Tile::kBlocks);
  grid.threads = kThreads;
  return Launch<BlockScaledKernel<Tile>>(queue, grid, product, plan,
                                         IsChunked(product.out),
                                         StagesIn(grid, Tile::kStageBytes));
}

template <bool kFp8>
cudaError_t LaunchFor(const Queue& queue, const QuantizedProduct& product,
                      const ExpertPlan& plan) {
  return plan.tile_slots == kNarrowTileSlots
             ? LaunchTiles<Tile<kFp8, kNarrowTileSlots>>(queue, product, plan)
             : LaunchTiles<Tile<kFp8, kWideTileSlots>>(queue, product, plan);
}

}  // namespace

bool HasBlockScaledProduct() {
  cudaFuncAttributes attributes = {};
  return cudaFuncGetAttributes(&attributes,
                               BlockScaledKernel<Tile<true, kWideTileSlots>>) ==
             cudaSuccess &&
         attributes.maxThreadsPerBlock >= kThreads;
}

cudaError_t LaunchBlockScaledProduct(const Queue& queue,
                                     const QuantizedProduct& product,
                                     const ExpertPlan& plan) {
  return product.weights.encoding == Encoding::kFp8
             ? LaunchFor<true>(queue, product, plan)
             : LaunchFor<false>(queue, product, plan);
}

}  // namespace baton::kernels::cuda
