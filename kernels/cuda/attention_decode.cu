// DecodeAttention's kernel, and its launch.
#include <algorithm>

#include "kernels/cuda/attention_decode.h"
#include "kernels/cuda/attention_decode_block.cuh"
#include "kernels/cuda/rope.cuh"
#include "kernels/cuda/tensor_map.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/attention_decode_fold.cuh"
#include "kernels/cuda/attention_decode_inputs.cuh"
#include "kernels/cuda/attention_decode_segment.cuh"
#endif

namespace baton::kernels::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Finished outputs if `slot` is negative, or else a result of a split sequence.
template <int kDim>
__device__ void StoreResult(const AttentionArgs& args, const QueryPlace* places,
                            int queries, int slot, const DecodeResult& result) {
  const int col = threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
  if (col >= kDim) return;
  const int first = threadIdx.x % 4 * 2;
  if (slot < 0) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      BFloat16* out = places[first + i].out + col;
      const uint32_t pair =
          Normalize(result.values[i], result.values[i + 2], result.totals[i]);
      if (first + i < queries) {
        out[0] = static_cast<BFloat16>(pair);
        out[8] = static_cast<BFloat16>(pair >> 16);
      }
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (first + i >= queries) break;
    const unsigned index =
        slot * args.out.cols + places[first + i].in_slots + col;
    args.slot_values[index] = result.values[i];
    args.slot_values[index + 8] = result.values[i + 2];
    if (col == 0) {
      reinterpret_cast<SoftmaxTotals*>(args.slot_totals)[index / kDim] =
          result.totals[i];
    }
  }
}

template <typename Memory>
__device__ void AttendToPiece(const DecodeArgs& args, const DecodePiece& piece,
                              int warp, Memory& memory,
                              RingPlace<Memory>& ring) {
  const bool leads = piece.first_key == 0;
  DecodeResult results[Memory::kHalves];
  int slot = piece.first_slot;
  for (int key = piece.first_key; key < piece.end_key; key += kSegmentKeys) {
    SegmentAttention<Memory>(args, piece, key, warp, memory, ring)
        .Run(
            [&] {
              if (key > piece.first_key) return;
              MeetAt<kMeetingThreads>(kQueriesReady);
            },
            results);
    if (piece.paired) {
      if (!leads) return SendToPartner(results, memory);
      FoldInPartner(results, memory);
    }
    if (!leads || key + kSegmentKeys >= piece.end_key) {
#pragma unroll
      for (int half = 0; half < Memory::kHalves; ++half) {
        StoreResult<Memory::kDim>(args.attention, &memory.places[half * 8],
                                  piece.rows * args.attention.group - half * 8,
                                  slot, results[half]);
        results[half] = {};
      }
      slot += piece.rows;
    }
    MeetAt<kAttenders>(kAmongAttenders);
  }
}

template <typename Memory>
__device__ void AttendToShare(const DecodeArgs& args, const DecodeShare& share,
                              int warp, Memory& memory) {
  RingPlace<Memory> ring(memory);
  DecodePiece piece = share.first_piece;
  for (int index = share.begin;; piece = args.plan.pieces[++index]) {
    AttendToPiece(args, piece, warp, memory, ring);
    const bool last = index + 1 == share.end;
    if (piece.first_slot >= 0) {
      const DecodeSplit split = args.plan.splits[index];
      FoldSplit(args, piece, split, /*idle=*/last, warp, memory);
    }
    if (last) return;
    ArriveAt<kMeetingThreads>(kQueriesUsed);
  }
}

#endif

// The limit on registers leaves room for a product's block.
template <typename Memory>
__global__ void __maxnreg__(Memory::kHalves == 1 ? 128 : 136)
    DecodeKernel([[maybe_unused]] const __grid_constant__ DecodeArgs args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char decode_memory[];
  auto& memory = *reinterpret_cast<Memory*>(decode_memory);
  ReleaseNextKernel();
  const DecodeShare share = args.plan.shares[args.team()];
  if (threadIdx.x < Memory::kStages) {
    InitBarrier(SharedAddress(&memory.filled[threadIdx.x]), 1);
    InitBarrier(SharedAddress(&memory.emptied[threadIdx.x]), kAttendingWarps);
  }
  if (threadIdx.x == kWarpSize) {
    InitBarrier(SharedAddress(&memory.received), 1);
    memory.zeros = {};
  }
  if (threadIdx.x == kMeetingThreads) PrefetchTensorMap(args.runs);
  if (share.begin >= share.end) {
    // One block that waits is enough to keep the kernels in order.
    if (blockIdx.x == 0) AwaitEarlierKernels();
    return;
  }
  __syncthreads();
  if (share.first_piece.paired) MeetPartner(memory);
  // Through a shuffle, so that the compiler knows it to be uniform.
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  if (warp < kAttendingWarps) {
    AttendToShare(args, share, warp, memory);
  } else if (warp < kMeetingThreads / kWarpSize) {
    PrepareQueries(args, share, memory);
  } else {
    FetchKeys(args, share, memory);
  }
#endif
}

template <int kDim, int kHalves>
cudaError_t LaunchDecode(const Queue& queue, int blocks,
                         const DecodeArgs& args) {
  using Memory = DecodeMemory<kDim, kHalves>;
  return Launch<DecodeKernel<Memory>>(
      queue, {blocks, kDecodeThreads, sizeof(Memory), 1 + args.paired}, args);
}

// One copy takes a run of 16 vectors, as panels of 64 columns.
std::optional<CUtensorMap> MapRuns(const KvCache& cache) {
  constexpr int kPanel = 64;
  const int panels = cache.head_dim / kPanel;
  // The pool's size is not known here, so this takes a terabyte.
  const int64_t pages = (int64_t{1} << 40) / cache.page_stride_bytes;
  return MapTensor(cache.data, {{kPanel, 0, kPanel},
                                {int64_t{cache.vectors()} * cache.page_size,
                                 cache.vector_bytes().elements, kRunKeys},
                                {panels, kPanel * sizeof(BFloat16), panels},
                                {pages, cache.page_stride_bytes}});
}

int BlocksAtOnce(const Queue& queue) {
  return std::min(queue.multiprocessors, kMaxDecodeBlocks);
}

}  // namespace

int DecodeAttention::MaxRows(const Queue& queue, const KvCache& cache,
                             int q_heads, Rows log_sums) {
  if (!queue.warpgroups || cache.head_dim > 128 ||
      cache.quantization != Quantization::kNone || cache.window > 0 ||
      cache.bidirectional_images || cache.dealt.team > 1 ||
      log_sums.data != nullptr || cache.kv_heads > BlocksAtOnce(queue)) {
    return 0;
  }
  return std::min(kMaxDecodeQueries * cache.kv_heads / q_heads, kMaxDecodeRows);
}

cudaError_t DecodeAttention::Prepare(const Queue& queue,
                                     const Workload& workload,
                                     Scratch scratch) {
  scratch_ = scratch;
  planned_.reset();
  max_seqs_ = workload.max_seqs;
  const size_t pieces = max_seqs_ + kMaxDecodeBlocks;
  const size_t bytes =
      kMaxDecodeBlocks * (sizeof(DecodeShare) + sizeof(uint32_t)) +
      pieces * (sizeof(DecodePiece) + sizeof(DecodeSplit));
  memory_ = AllocateOnDevice(bytes);
  if (memory_ == nullptr) return cudaErrorMemoryAllocation;
  plan_.shares = static_cast<DecodeShare*>(memory_.get());
  plan_.pieces =
      reinterpret_cast<DecodePiece*>(plan_.shares + kMaxDecodeBlocks);
  plan_.splits = reinterpret_cast<DecodeSplit*>(plan_.pieces + pieces);
  plan_.meetings = reinterpret_cast<uint32_t*>(plan_.splits + pieces);
  return cudaMemsetAsync(memory_.get(), 0, bytes, queue.stream);
}

cudaError_t DecodeAttention::Run(const Backend& backend, const Batch& batch,
                                 Rows q, const KvCache& cache, float scale,
                                 Rows out) {
  return Run(backend, batch,
             {.qkv = q,
              .q_heads = q.cols / cache.head_dim,
              .projected = Projected::kNothing},
             cache, scale, out);
}

cudaError_t DecodeAttention::Run(const Backend& backend, const Batch& batch,
                                 const RopeArgs& rope, const KvCache& cache,
                                 float scale, Rows out) {
  if (batch.num_rows == 0) return cudaSuccess;
  const std::optional<CUtensorMap> runs = MapRuns(cache);
  if (batch.num_seqs > max_seqs_ || !runs) return cudaErrorInvalidValue;

  Queue queue = backend.queue;
  const int teams = BlocksAtOnce(queue) / cache.kv_heads;
  // Only some blocks find room beside the kernel before, and a pair gains less
  // than a late start loses.
  const bool pairs = 4 * batch.num_seqs <= teams;
  const DecodeGeometry geometry = {
      .batch = backend.batches,
      .row_starts = batch.row_starts,
      .teams = pairs ? teams / 2 * 2 : teams,
      .pairs = pairs,
      .slots = static_cast<int32_t>(scratch_.bytes /
                                    SlotBytes(rope.q_heads, cache.head_dim))};
  if (planned_ != geometry) {
    const cudaError_t status = LaunchPlanDecode(queue, batch, geometry, plan_);
    if (status != cudaSuccess) return status;
    planned_ = geometry;
    // So this kernel and all later ones start after the plan, and everything
    // before it, is complete, and may read those without waiting.
    queue.overlap = false;
  }

  const DecodeArgs args = {
      .runs = *runs,
      .attention = MakeAttentionArgs(
          batch, rope.qkv.Columns(0, rope.q_heads * cache.head_dim), cache,
          scale, out, {}, scratch_, geometry.slots),
      .rope = Resolved(rope, cache),
      .plan = plan_,
      .rotates = rope.projected != Projected::kNothing,
      .paired = pairs};
  const bool few = batch.max_seq_rows * args.attention.group <= 8;
  const auto launch = cache.head_dim == 64
                          ? (few ? LaunchDecode<64, 1> : LaunchDecode<64, 2>)
                          : (few ? LaunchDecode<128, 1> : LaunchDecode<128, 2>);
  return launch(queue, geometry.teams * cache.kv_heads, args);
}

}  // namespace baton::kernels::cuda
