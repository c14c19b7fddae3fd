// The warpgroups of prefill attention that multiply, 64 queries each.
//
// A step scores one tile and sums the values of the tile before it, even if
// that belongs to the last segment or the last item. So a segment is folded in
// by the first step after it, and an item stored by the next item.
#ifndef BATON_KERNELS_CUDA_ATTENTION_PREFILL_GROUP_CUH_
#define BATON_KERNELS_CUDA_ATTENTION_PREFILL_GROUP_CUH_

#include <cstdint>

#include "kernels/cuda/attention_partial.cuh"
#include "kernels/cuda/attention_prefill_block.cuh"
#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace baton::kernels::cuda::prefill {

// Read afresh at each use, so that nothing derived from it holds a register
// through the steps.
struct Thread {
  __device__ Thread() { asm volatile("mov.u32 %0, %tid.x;" : "=r"(index)); }
  __device__ unsigned lane() const { return index % kWarpSize; }
  __device__ unsigned first_of_warp() const {
    return index / kWarpSize * kWarpQueries;
  }
  __device__ int query(int which) const {
    return first_of_warp() + lane() / 4 + 8 * which;
  }

  unsigned index;
};

// The row and head of one of an item's queries.
__device__ inline int2 Locate(const Problem& problem, const Target& target,
                              int query) {
  const int row = problem.RowOfQuery(query);
  return {target.first_row + row,
          target.first_head + query - row * problem.args.group};
}

template <typename Tile>
__device__ void StoreSegment(const Problem& problem, const Target& target,
                             const PartialAttention<Tile>& result) {
  const AttentionArgs& args = problem.args;
  const Thread thread;
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    if (thread.query(which) >= target.queries) continue;
    const auto [slot, head] = Locate(problem, target, thread.query(which));
    const int at = slot * (args.out.cols / Tile::kDim) + head;
    auto* out = reinterpret_cast<float2*>(args.slot_values + at * Tile::kDim) +
                thread.lane() % 4;
#pragma unroll
    for (int i = 0; i < Tile::kDim / 2; i += 4) {
      out[i] = {result.values[i + 2 * which], result.values[i + 2 * which + 1]};
    }
    if (thread.lane() % 4 == 0) {
      reinterpret_cast<SoftmaxTotals*>(args.slot_totals)[at] =
          result.totals[which];
    }
  }
}

template <typename Tile>
__device__ void StoreLogSums(const Problem& problem, const Target& target,
                             const PartialAttention<Tile>& result) {
  const Thread thread;
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    if (thread.query(which) >= target.queries || thread.lane() % 4 != 0)
      continue;
    const auto [row, head] = Locate(problem, target, thread.query(which));
    StoreLogSum(problem.args.log_sums, row, head, result.totals[which]);
  }
}

// Each warp passes its outputs through `panel`, to write whole cache lines.
template <typename Tile>
__device__ void StoreOutputs(const Problem& problem, const Target& target,
                             const PartialAttention<Tile>& result,
                             uint32_t panel) {
  constexpr int kLanes = kPanelCols / kChunk;  // To a query.
  constexpr int kAtOnce = kWarpSize / kLanes;
  constexpr int kRounds = kWarpQueries / kAtOnce;
  const Thread thread;
  const unsigned lane = thread.lane();
  const auto in_panel = [&](unsigned query, unsigned chunk) {
    return panel +
           TileOffset<Tile::kQueries>(thread.first_of_warp() + query, chunk);
  };
  const float inverses[] = {InverseOfSum(result.totals[0]),
                            InverseOfSum(result.totals[1])};
  BFloat16* outs[kRounds];
  bool wanted[kRounds];
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const int query = thread.first_of_warp() + i * kAtOnce + lane / kLanes;
    const auto [row, head] = Locate(problem, target, query);
    outs[i] = RowOf(problem.args.out, row) +
              (head * Tile::kDim + lane % kLanes * kChunk);
    wanted[i] = query < target.queries;
  }
#pragma unroll
  for (int col = 0; col < Tile::kDim; col += kPanelCols) {
#pragma unroll
    for (int chunk = 0; chunk < kLanes; chunk += 2) {
      const float* values = &result.values[col / 2 + 4 * chunk];
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] = Normalize(values[2 * i], values[2 * i + 1], inverses[i % 2]);
      }
      StoreMatrices(in_panel(lane % 16, chunk + lane / 16), pairs);
    }
    __syncwarp();
    uint4 chunks[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      chunks[i] =
          LoadShared(in_panel(i * kAtOnce + lane / kLanes, lane % kLanes));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (wanted[i]) *reinterpret_cast<uint4*>(outs[i] + col) = chunks[i];
    }
  }
}

template <typename Tile>
class Group {
 public:
  __device__ Group(const Problem& problem, Shared<Tile>& shared, int group)
      : problem_(problem),
        shared_(shared),
        first_query_(group * kItemQueries) {}

  __device__ void Run() {
    for (int queries = AwaitWork(); queries > 0; queries = AwaitWork()) {
      queries > first_query_ ? Attend() : PassOver();
    }
  }

 private:
  using Scores = typename Tile::Scores;
  static constexpr int kDim = Tile::kDim;
  static constexpr int kKeys = Tile::kKeys;

  // The next item's count of queries, or zero if no work is left.
  __device__ int AwaitWork() {
    shared_.queries_filled.Await(n_);
    return Uniform(shared_.work(n_).target.queries);
  }

  // An item that has no queries for this group, such as a decoding row's.
  __device__ void PassOver() {
    const AttentionItem& item = shared_.work(n_++).item;
    const int keys = Uniform(item.end_key - item.first_key);
    shared_.queries_taken.ArriveForWarp();
#pragma unroll 1
    for (int key = 0; key < keys; key += kKeys, place_.Advance()) {
      shared_.filled[place_.stage].Await(place_.phase);
      shared_.emptied[place_.stage].ArriveForWarp();
    }
  }

  // This item and the next ones, for as long as they have queries for it.
  __device__ void Attend() {
    segment_ = result_ = {};
    segment_.totals[0].largest = segment_.totals[1].largest = 0;  // A guess.
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) weights_[i] = 0;
    Pin(result_.values);
    bool follows = false;
    do {
      TakeWork();
      bool opens_item = true;
#pragma unroll 1
      do {
        Step</*kOpensSegment=*/true>(follows);
        if (opens_item) {
          // Not before now, when the loads of them have surely ended.
          shared_.queries_taken.ArriveForWarp();
          // The very first step sums garbage, which is dropped here.
          if (follows) StoreLastItem();
          result_ = {};
          Pin(result_.values);  // Or the compiler makes copies, and spills.
          opens_item = false;
          follows = true;
        }
#pragma unroll 1
        while (key_ % kSegmentKeys != 0 && key_ < end_key_) {
          Step</*kOpensSegment=*/false>(/*follows=*/true);
        }
      } while (key_ < end_key_);
      ++n_;
    } while (AwaitWork() > first_query_);
    BeginProducts();
    StartSums();
    FinishProducts();
    shared_.emptied[last_stage_].ArriveForWarp();
    result_.FoldIn(segment_);
    StoreLastItem();
  }

  // Also waits for the item's first tile.
  __device__ void TakeWork() {
    const Work<Tile>& work = shared_.work(n_);
    const Thread thread;
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      LoadMatrices(queries_[i],
                   SharedAddress(shared_.queries) +
                       TileOffset<Tile::kQueries>(
                           thread.first_of_warp() + thread.lane() % 16,
                           2 * i + thread.lane() / 16));
    }
    seen_by_all_ = {Uniform(work.seen_by_all.begin),
                    Uniform(work.seen_by_all.end)};
    key_ = Uniform(work.item.first_key);
    end_key_ = Uniform(work.item.end_key);
    shared_.filled[place_.stage].Await(place_.phase);
  }

  // `follows` says whether there is a tile to sum.
  template <bool kOpensSegment>
  __device__ void Step(bool follows) {
    Scores scores;
    BeginProducts();
    StartScores(scores);
    StartSums();
    const unsigned summed = last_stage_;
    last_stage_ = place_.stage;
    place_.Advance();
    if (key_ + kKeys < end_key_) {
      shared_.filled[place_.stage].Await(place_.phase);
    }
    const auto finish = [&] {
      FinishProducts();
      Pin(scores);
      if (follows) shared_.emptied[summed].ArriveForWarp();
      if (key_ < seen_by_all_.begin || key_ + kKeys > seen_by_all_.end)
          [[unlikely]] {
        Mask(scores);
      }
    };

    if constexpr (kOpensSegment) {
      const Fold folds[] = {result_.FoldTotals(segment_, 0),
                            result_.FoldTotals(segment_, 1)};
      float(&values)[kDim / 2] = result_.values;
      if (__any_sync(kWholeWarp,
                     folds[0].ScalesOld() || folds[1].ScalesOld())) {
#pragma unroll
        for (int i = 0; i < kDim / 2; ++i) {
          values[i] = folds[i / 2 % 2].ScaleOld(values[i]);
        }
      }
      finish();
#pragma unroll
      for (int i = 0; i < kDim / 2; ++i) {
        values[i] = folds[i / 2 % 2].AddNext(values[i], segment_.values[i]);
      }
      Pin(values);
    } else {
      finish();
    }

    Weigh<kOpensSegment>(scores);
    adds_ = !kOpensSegment;
    key_ += kKeys;
  }

  // PartialAttention::Weigh, but guessing that `largest` stays as it is, even
  // from one segment to the next. The sums bound the greatest scores closely
  // enough to confirm that, which spares finding them and rescaling.
  template <bool kOpensSegment>
  __device__ void Weigh(Scores& scores) {
    static_assert(kLargestStep == 96);  // Weights keep within 2^-48 and 2^48.
    const auto confirms = [](const SoftmaxTotals& totals) {
      return totals.sum <= 0x1p44f &&
             (!kOpensSegment || totals.sum >= 0x1p-40f);
    };
    SoftmaxTotals guess[] = {segment_.totals[0], segment_.totals[1]};
    if (kOpensSegment) guess[0].sum = guess[1].sum = 0;
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      weights_[i] =
          WeighPair(&scores[2 * i], problem_.args.scale_log2, guess[i % 2]);
    }
    Pin(weights_);
    if (__all_sync(kWholeWarp, confirms(guess[0]) && confirms(guess[1])))
        [[likely]] {
      segment_.totals[0].sum = guess[0].sum;
      segment_.totals[1].sum = guess[1].sum;
    } else {
      if (kOpensSegment) segment_.totals[0] = segment_.totals[1] = {};
      Pin(scores);
      segment_.Weigh(scores, problem_.args.scale_log2, weights_);
    }
    Pin(weights_);
    Pin(segment_.values);
  }

  __device__ void BeginProducts() {
    Pin(segment_.values);
    Pin(weights_);
    BeginWarpgroupMma();
  }

  __device__ void StartScores(Scores& scores) {
    constexpr int kStepsInPanel = kPanelCols / 16;
    const uint64_t keys =
        PanelDescriptor(SharedAddress(shared_.stages[place_.stage].keys),
                        /*down=*/8 * Tile::kRowBytes);
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      const int offset =
          i / kStepsInPanel * 8 * kPanelRowBytes + i % kStepsInPanel * 32;
      WarpgroupMmaFromRegisters<kKeys, /*kByRows=*/false>(
          scores, queries_[i], keys + offset / kChunkBytes, i > 0);
    }
  }

  __device__ void StartSums() {
    const uint64_t values = PanelDescriptor(
        SharedAddress(shared_.stages[last_stage_].values),
        /*down=*/8 * kPanelRowBytes, /*across=*/kRun * kPanelRowBytes);
#pragma unroll
    for (int i = 0; i < kKeys / kRun; ++i) {
      WarpgroupMmaFromRegisters<kDim>(
          segment_.values, &weights_[4 * i],
          values + i * Tile::kRunBytes / kChunkBytes, i > 0 || adds_);
    }
    CommitWarpgroupMma();
  }

  __device__ void FinishProducts() {
    AwaitWarpgroupMma();
    Pin(segment_.values);
    Pin(weights_);
  }

  __device__ void Mask(Scores& scores) {
    const Thread thread;
    const Work<Tile>& work = shared_.work(n_);
    const int last_query = work.target.queries - 1;
    const int first_col = key_ + thread.lane() % 4 * 2;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const KeyRange seen =
          work.seen[problem_.RowOfQuery(min(thread.query(which), last_query))];
      const int first = seen.begin - first_col;
      const int end = seen.end - first_col;
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        const int col = i / 2 * 8 + i % 2;
        if (col < first || col >= end) {
          scores[i / 2 * 4 + 2 * which + i % 2] = -INFINITY;
        }
      }
    }
  }

  __device__ void StoreLastItem() {
    const Target target = shared_.work(n_ - 1).target;
    if (Uniform(target.in_slots)) {
      StoreSegment(problem_, target, result_);
      return;
    }
    if (problem_.args.log_sums.data != nullptr) {
      StoreLogSums(problem_, target, result_);
    }
    StoreOutputs(problem_, target, result_, SharedAddress(shared_.results));
  }

  const Problem& problem_;
  Shared<Tile>& shared_;
  const int first_query_;
  unsigned n_ = 0;  // Of the work.
  int key_ = 0;     // The first of the tile to score.
  int end_key_ = 0;
  KeyRange seen_by_all_;
  Place place_;
  uint32_t queries_[kDim / 16][4];
  PartialAttention<Tile> result_;
  PartialAttention<Tile> segment_;

  // Of the tile to sum.
  unsigned last_stage_ = 0;
  bool adds_ = false;  // Whether its segment has a tile before it.
  typename Tile::Weights weights_;
};

}  // namespace baton::kernels::cuda::prefill

#endif  // BATON_KERNELS_CUDA_ATTENTION_PREFILL_GROUP_CUH_
