#include "kernels/cuda/backend.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/ngram.h"
#include "kernels/speculation_ops.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLookUpThreads = 1024;

// The sum of `value` over the block's earlier threads.
__device__ int SumBefore(int value) {
  const int through = ScanLanes(value);
  __shared__ int of_warp[kThreads / kWarpSize];
  const unsigned warp = threadIdx.x / kWarpSize;
  __syncthreads();
  if (threadIdx.x % kWarpSize == kWarpSize - 1) of_warp[warp] = through;
  __syncthreads();
  int before = through - value;
  for (unsigned i = 0; i < warp; ++i) before += of_warp[i];
  return before;
}

// One block, in which each thread has a run of sequences.
__global__ void WidenKernel(Batch batch, VerifyArgs args) {
  EnterKernel();
  const int each = (batch.num_seqs + kThreads - 1) / kThreads;
  const int first = min(static_cast<int>(threadIdx.x) * each, batch.num_seqs);
  const int end = min(first + each, batch.num_seqs);
  for (int seq = first; seq < end; ++seq) OfferDrafts(batch, args, seq);
  for (int i = threadIdx.x; i < args.num_samples; i += kThreads) {
    args.batch_rows[i] = -1;
  }
  const auto own_below = [&](int rank) {
    int count = 0;
    for (int seq = first; seq < end; ++seq)
      count += DraftsBelow(args, seq, rank);
    return count;
  };
  const auto count_below = [&](int rank) {
    return ReduceBlock(own_below(rank), Sum{});
  };
  const int budget = args.limits->budget;
  const int cut_off = CutOffRank(budget, count_below);
  const int ties = budget - count_below(cut_off);
  const int own = own_below(cut_off);
  const int ties_before = min(ties, SumBefore(own_below(cut_off + 1) - own));
  RowCursor cursor{cut_off, ties - ties_before, SumBefore(own) + ties_before};
  for (int seq = first; seq < end; ++seq) cursor.Place(args, seq);
  if (threadIdx.x == kThreads - 1) {
    args.row_starts[end] = args.plain_row_starts[end] + cursor.drafts_before;
  }
}

__global__ void AcceptKernel(Batch batch, VerifyArgs args) {
  EnterKernel();
  const int64_t seq = GlobalThread();
  if (seq < batch.num_seqs) AcceptDrafts(batch, args, seq);
}

__global__ void ShiftRowsKernel(Batch batch, Rows rows, Rows carried,
                                Rows out) {
  EnterKernel();
  const int row = blockIdx.x;
  const int seat = batch.row_seats[row];
  if (seat >= 0 && row > 0 && batch.row_seats[row - 1] == seat) {
    CopyRow(rows, row - 1, out, row);
  } else {
    CopyRow(carried, batch.row_positions[row] == 0 ? -1 : seat, out, row);
  }
}

__global__ void CarryRowsKernel(Batch batch, Rows rows, Rows carried) {
  EnterKernel();
  const int row = blockIdx.x;
  const int seat = batch.row_seats[row];
  if (seat >= 0 && batch.row_positions[row] + 1 == batch.table.lengths[seat]) {
    CopyRow(rows, row, carried, seat);
  }
}

__global__ void LookUpKernel(Batch batch, SampleResult* results) {
  EnterKernel();
  const int row = blockIdx.x;
  const int seat = batch.row_seats[row];
  if (seat < 0) return;
  int32_t* tokens = batch.table.tokens + seat * batch.table.tokens_stride;
  const int last = batch.row_positions[row];
  uint64_t best = 0;
  for (int end = threadIdx.x; end < last; end += kLookUpThreads) {
    best = max(best, NgramMatch(tokens, end, last));
  }
  best = ReduceBlock(best, Max{});
  if (threadIdx.x == 0) DraftFromMatch(best, tokens, last, results[row]);
}

__global__ void ClearLogitsKernel(Rows logits) {
  EnterKernel();
  const int blocks = gridDim.x / logits.rows;  // For each row.
  float* row = RowOf<float>(logits, blockIdx.x / blocks);
  for (int col = blockIdx.x % blocks * kThreads + threadIdx.x;
       col < logits.cols; col += blocks * kThreads) {
    row[col] = kUnscoredLogit;
  }
}

// A warp for each row and cluster. It ranks its cluster, and if that is chosen
// each lane scores some of its tokens.
__global__ void ScoreClustersKernel(Rows x, Rows cluster_scores, Rows weights,
                                    ClusteredHead head, Rows logits) {
  EnterKernel();
  const int clusters = cluster_scores.cols;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t row = GlobalThread() / kWarpSize / clusters;
  const int cluster = GlobalThread() / kWarpSize % clusters;
  if (row >= x.rows) return;
  const float* scores = RowOf<float>(cluster_scores, row);
  const float own = scores[cluster];
  int better = 0;
#pragma unroll 8
  for (int other = lane; other < clusters; other += kWarpSize) {
    better += other < cluster ? scores[other] >= own : scores[other] > own;
  }
  // A padding row's scores may all be NaN.
  if (ReduceLanes(better, Sum{}) >= head.chosen || isnan(own)) return;

  const int size = logits.cols / clusters;
  for (int place = lane; place < size; place += kWarpSize) {
    const int token = head.tokens[cluster * size + place];
    float sum = 0;
#pragma unroll 8
    for (int col = 0; col < x.cols; col += kChunk) {
      const Floats state = LoadChunk(RowOf(x, row) + col);
      const Floats weight = LoadChunk(RowOf(weights, token) + col);
#pragma unroll
      for (int i = 0; i < kChunk; ++i)
        sum = fmaf(state.at[i], weight.at[i], sum);
    }
    RowOf<float>(logits, row)[token] = sum;
  }
}

class Speculation final : public SpeculationOps {
 public:
  explicit Speculation(Backend& backend) : backend_(backend) {}

  void Widen(const Batch& batch, const VerifyArgs& args) override {
    Run<WidenKernel>("Widen", true, {1, kThreads}, batch, args);
  }

  void Accept(const Batch& batch, const VerifyArgs& args) override {
    Run<AcceptKernel>("Accept", true, ThreadForEach(batch.num_seqs), batch,
                      args);
  }

  void ShiftRows(const Batch& batch, Rows rows, Rows carried,
                 Rows out) override {
    Run<ShiftRowsKernel>(
        "ShiftRows", IsChunked(rows) && IsChunked(carried) && IsChunked(out),
        {batch.num_rows, kThreads}, batch, rows, carried, out);
  }

  void CarryRows(const Batch& batch, Rows rows, Rows carried) override {
    Run<CarryRowsKernel>("CarryRows", IsChunked(rows) && IsChunked(carried),
                         {batch.num_rows, kThreads}, batch, rows, carried);
  }

  void LookUp(const Batch& batch, SampleResult* results) override {
    Run<LookUpKernel>("LookUp", true, {batch.num_rows, kLookUpThreads}, batch,
                      results);
  }

  void ScoreClusters(Rows x, Rows cluster_scores, const ClusteredHead& head,
                     Rows logits) override {
    constexpr int kClearedByBlock = 8 * kThreads;
    Run<ClearLogitsKernel>(
        "ScoreClusters", true,
        {int64_t{x.rows} * CeilDiv(logits.cols, kClearedByBlock), kThreads},
        logits);
    Run<ScoreClustersKernel>(
        "ScoreClusters", IsChunked(x),
        ThreadForEach(int64_t{x.rows} * cluster_scores.cols * kWarpSize), x,
        cluster_scores, WeightsOf(*head.weights), head, logits);
  }

 private:
  template <auto kKernel, typename... Args>
  void Run(std::string_view op, bool well_formed, const Grid& grid,
           const Args&... args) {
    backend_.Run(op, well_formed, [&] {
      return Launch<kKernel>(backend_.queue, grid, args...);
    });
  }

  Backend& backend_;
};

}  // namespace

std::unique_ptr<SpeculationOps> MakeSpeculationOps(Backend& backend) {
  return std::make_unique<Speculation>(backend);
}

}  // namespace baton::kernels::cuda
