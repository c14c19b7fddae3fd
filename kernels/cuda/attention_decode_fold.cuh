// Folds a split sequence within the kernel that attends to it: through a
// cluster's memory, by the last block to finish, or shared among the blocks.
#ifndef BATON_KERNELS_CUDA_ATTENTION_DECODE_FOLD_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_DECODE_FOLD_CUH_

#include <bit>
#include <cstdint>

#include "kernels/cuda/attention_decode_block.cuh"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/mbarrier.cuh"
#include "kernels/cuda/softmax.cuh"

namespace baton::kernels::cuda {

// A DecodeResult as it travels between a pair's blocks.
struct ResultChunks {
  uint4 totals;
  uint4 values;
};

// By every thread of both blocks, once their barriers are initialised.
template <typename Memory>
__device__ void MeetPartner(Memory& memory) {
  if (threadIdx.x == 0) {
    ArriveExpecting(
        SharedAddress(&memory.received),
        sizeof(memory.received_values) + sizeof(memory.received_totals));
  }
  MeetCluster();
}

template <typename Memory>
__device__ void SendToPartner(const DecodeResult (&results)[Memory::kHalves],
                              Memory& memory) {
  const uint32_t barrier = SharedAddress(&memory.received);
#pragma unroll
  for (int half = 0; half < Memory::kHalves; ++half) {
    const auto chunks = std::bit_cast<ResultChunks>(results[half]);
    SendToBlock(SharedAddress(&memory.received_values[half][threadIdx.x]),
                chunks.values, barrier, /*rank=*/0);
    if (threadIdx.x < 4) {
      SendToBlock(SharedAddress(&memory.received_totals[half][threadIdx.x]),
                  chunks.totals, barrier, /*rank=*/0);
    }
  }
}

template <typename Memory>
__device__ void FoldInPartner(DecodeResult (&results)[Memory::kHalves],
                              Memory& memory) {
  AwaitPhase(SharedAddress(&memory.received), 0);
#pragma unroll
  for (int half = 0; half < Memory::kHalves; ++half) {
    results[half].FoldIn(std::bit_cast<DecodeResult>(
        ResultChunks{memory.received_totals[half][threadIdx.x % 4],
                     memory.received_values[half][threadIdx.x]}));
  }
}

__device__ inline uint32_t LoadAndAcquire(const uint32_t* from) {
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
               : "=r"(value)
               : "l"(from)
               : "memory");
  return value;
}

__device__ inline uint32_t AddInOrder(uint32_t* to, uint32_t value) {
  uint32_t old;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
               : "=r"(old)
               : "l"(to), "r"(value)
               : "memory");
  return old;
}

// So few results are not worth sharing out.
inline constexpr int kFewResults = 4;

// Where a split sequence's blocks for one KV head meet. One word counts those
// that have stored their results, that have given up waiting, and that have
// left.
class FoldMeeting {
 public:
  __device__ FoldMeeting(const DecodeArgs& args, const DecodeSplit& split)
      : word_(args.plan.meetings + args.kv_head() +
              split.first_team * args.attention.cache.kv_heads),
        teams_(split.teams),
        few_(split.results <= kFewResults) {}

  // By one thread, after the block's stores. Only a block that is `idle` waits.
  // If others use the card, the blocks that it waits for may need its place, so
  // in the end it gives up, and the last to come then folds everything.
  __device__ FoldDuty Arrive(bool idle) const {
    uint32_t seen = AddInOrder(word_, kArrival) + kArrival;
    if (IsComplete(seen) && (few_ || Count(seen, kGivingUp) > 0)) {
      return FoldDuty::kAll;
    }
    if (few_ || !idle) return FoldDuty::kNone;
    constexpr int kPolls = 4096;  // About a millisecond.
    for (int i = 0; i < kPolls && !IsComplete(seen); ++i) {
      seen = LoadAndAcquire(word_);
    }
    if (!IsComplete(seen)) seen = AddInOrder(word_, kGivingUp);
    return IsComplete(seen) ? FoldDuty::kShare : FoldDuty::kNone;
  }

  // By one thread, after Arrive.
  __device__ void Leave() const {
    if (Count(atomicAdd(word_, kLeaving), kLeaving) + 1 == teams_) *word_ = 0;
  }

 private:
  static constexpr uint32_t kRange = 2 * kMaxDecodeBlocks;
  static constexpr uint32_t kArrival = 1;
  static constexpr uint32_t kGivingUp = kRange;
  static constexpr uint32_t kLeaving = kRange * kRange;

  __device__ static int Count(uint32_t word, uint32_t unit) {
    return word / unit % kRange;
  }
  __device__ bool IsComplete(uint32_t word) const {
    return Count(word, kArrival) == teams_;
  }

  uint32_t* const word_;
  const int teams_;
  const bool few_;
};

// A thread takes two columns of a query at a time.
template <typename Memory>
__device__ void FoldAll(const AttentionArgs& args, const DecodePiece& piece,
                        const DecodeSplit& split, const Memory& memory) {
  constexpr unsigned kDim = Memory::kDim;
  const auto* slot_totals = reinterpret_cast<const float2*>(args.slot_totals);
  for (unsigned i = 2 * threadIdx.x; i < piece.rows * args.group * kDim;
       i += 2 * kAttenders) {
    const QueryPlace place = memory.places[i / kDim];
    SoftmaxTotals totals;
    float2 values = {};
#pragma unroll 1
    for (int first = 0; first < split.results; first += kFewResults) {
      SoftmaxTotals next_totals[kFewResults];
      float2 next[kFewResults] = {};
#pragma unroll
      for (int j = 0; j < kFewResults; ++j) {
        if (first + j >= split.results) continue;
        const int slot = split.first_slot + (first + j) * piece.rows;
        const unsigned index = slot * args.out.cols + place.in_slots + i % kDim;
        next_totals[j] =
            std::bit_cast<SoftmaxTotals>(__ldcg(slot_totals + index / kDim));
        next[j] =
            __ldcg(reinterpret_cast<const float2*>(args.slot_values + index));
      }
#pragma unroll
      for (int j = 0; j < kFewResults; ++j) {
        const Fold fold(totals, next_totals[j]);
        values = {fold(values.x, next[j].x), fold(values.y, next[j].y)};
      }
    }
    *reinterpret_cast<uint32_t*>(place.out + i % kDim) =
        Normalize(values.x, values.y, totals);
  }
}

// A warp folds 32 columns of one query, 32 results at a time.
class WarpFold {
 public:
  // The first of `count` results has its values from `index` on, and the others
  // follow `stride` apart.
  template <int kDim>
  __device__ uint32_t Run(const AttentionArgs& args, unsigned index,
                          unsigned stride, int count) {
    const auto fetch = [&](unsigned first) {
      const unsigned from = index + first * stride;
      Fetch(batches_[first / kWarpSize % 2], count - first,
            args.slot_values + from, stride, args.slot_totals + from / kDim * 2,
            stride / kDim * 2);
    };
    SoftmaxTotals totals;
    float value = 0;
#pragma unroll 1
    for (int first = -2 * kWarpSize; first < count; first += kWarpSize) {
      if (first >= 0) {
        AwaitCopies<1>();
        FoldIn(batches_[first / kWarpSize % 2], count - first, totals, value);
      }
      if (first + 2 * kWarpSize < count) fetch(first + 2 * kWarpSize);
      CommitCopies();
    }
    return Normalize(value, 0, totals);
  }

 private:
  struct Batch {
    float values[kWarpSize][kWarpSize];
    SoftmaxTotals totals[kWarpSize];
  };

  struct alignas(16) Step {
    Fold fold;
    float sum;
  };

  __device__ static void Fetch(Batch& batch, int count, const float* values,
                               int values_stride, const float* totals,
                               int totals_stride) {
    const int lane = threadIdx.x % kWarpSize;
    if (lane < count) {
      const uint32_t to = SharedAddress(&batch.totals[lane]);
      CopyWordAsync(to, totals + lane * totals_stride, true);
      CopyWordAsync(to + 4, totals + lane * totals_stride + 1, true);
    } else {
      batch.totals[lane] = {};
    }
#pragma unroll
    for (int first = 0; first < kWarpSize; first += 4) {
      const int i = first + lane / 8;
      CopyAsync(SharedAddress(&batch.values[i][lane % 8 * 4]),
                values + min(i, count - 1) * values_stride + lane % 8 * 4,
                i < count);
    }
  }

  // The scales depend on the largest scores alone, so the lanes find them at
  // once, and only the products and sums remain in a chain.
  __device__ void FoldIn(const Batch& batch, int count, SoftmaxTotals& totals,
                         float& value) {
    const unsigned lane = threadIdx.x % kWarpSize;
    __syncwarp();
    SoftmaxTotals own = lane == 0 ? totals : batch.totals[lane - 1];
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      own.largest =
          fmaxf(own.largest, __shfl_up_sync(kWholeWarp, own.largest, distance));
    }
    steps_[lane] = {Fold(own, batch.totals[lane]), batch.totals[lane].sum};
    __syncwarp();
    totals.largest = __shfl_sync(kWholeWarp, own.largest, kWarpSize - 1);
#pragma unroll 1
    for (int first = 0; first < min(count, kWarpSize); first += 16) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const Step step = steps_[first + i];
        totals.sum = step.fold(totals.sum, step.sum);
        value = step.fold(value, batch.values[first + i][lane]);
      }
    }
    __syncwarp();
  }

  Batch batches_[2];
  Step steps_[kWarpSize];
};

// This team's part. The ring has no more tiles to come, and lends its memory.
template <typename Memory>
__device__ void FoldShare(const DecodeArgs& args, const DecodePiece& piece,
                          const DecodeSplit& split, int warp, Memory& memory) {
  static_assert(kAttendingWarps * sizeof(WarpFold) <= sizeof(memory.tiles));
  constexpr unsigned kParts = Memory::kDim / kWarpSize;
  WarpFold& fold = reinterpret_cast<WarpFold*>(memory.tiles)[warp];
  for (unsigned task =
           args.team() - split.first_team + warp * split.folding_teams;
       task < piece.rows * args.attention.group * kParts;
       task += kAttendingWarps * split.folding_teams) {
    const QueryPlace place = memory.places[task / kParts];
    const int col = task % kParts * kWarpSize;
    const int cols = args.attention.out.cols;
    place.out[col + threadIdx.x % kWarpSize] =
        static_cast<BFloat16>(fold.Run<Memory::kDim>(
            args.attention, split.first_slot * cols + place.in_slots + col,
            piece.rows * cols, split.results));
  }
}

// By the attenders, who have met since they stored the piece's results. The
// block is `idle` if that was its last piece.
template <typename Memory>
__device__ void FoldSplit(const DecodeArgs& args, const DecodePiece& piece,
                          const DecodeSplit& split, bool idle, int warp,
                          Memory& memory) {
  const FoldMeeting meeting(args, split);
  if (threadIdx.x == 0) memory.duty = meeting.Arrive(idle);
  MeetAt<kAttenders>(kAmongAttenders);
  if (memory.duty == FoldDuty::kAll) {
    FoldAll(args.attention, piece, split, memory);
  } else if (memory.duty == FoldDuty::kShare) {
    FoldShare(args, piece, split, warp, memory);
  }
  if (threadIdx.x == kAttenders - 1) meeting.Leave();
}

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_ATTENTION_DECODE_FOLD_CUH_
