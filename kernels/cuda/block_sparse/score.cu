// Block scores. A warp loads 64 index keys straight into registers, and runs
// past them every query that its thread block holds in shared memory.
//
// A unit of work is one block of keys for one tile of a sequence's queries,
// which are numbered row * heads + head. Each thread block counts the batch's
// units and takes an equal stretch of them.
#include "kernels/cuda/block_sparse/kernels.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kv_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kKeys = 64;
constexpr int kTileQueries = 256;
constexpr int kSlices = kTileQueries / 16;  // Each is one WarpMma's queries.

struct Sequence {
  int first_row = 0;
  int position = 0;  // Of that row.
  int queries = 0;
  int blocks = 0;  // That its last row chooses among.

  __device__ int units() const {
    return CeilDiv(queries, kTileQueries) * blocks;
  }
};

// Empty if its rows select every block.
__device__ Sequence Describe(const SelectionArgs& args, int seq) {
  if (seq >= args.batch.num_seqs) return {};
  const int first = max(args.batch.row_starts[seq], args.first_row);
  const int rows = min(args.batch.row_starts[seq + 1], args.end_row) - first;
  if (rows <= 0) return {};
  const int position = args.batch.row_positions[first];
  const int blocks = CeilDiv(position + rows, args.selection.block_size);
  if (blocks <= args.selection.top_k) return {};
  return {first, position, rows * args.heads, blocks - args.local_blocks};
}

// Scores one tile. The four lanes that share a key take its chunks in turn, and
// the queries are laid out to match.
template <int kDim, Quantization kFormat>
class TileScorer {
  static constexpr int kSteps = kDim / 16;
  static constexpr int kChunkSteps = 2 * kPacking<kFormat>;
  static constexpr int kChunks = kSteps / kChunkSteps;  // Of a key, in a lane.
  using Keys = uint32_t[kKeys / 8][2 * kSteps];

 public:
  struct Shared {
    uint4 queries[kSlices][kSteps][kWarpSize];
    float2 best[kWarps][kSlices][kWarpSize];  // So far, in the current block.
  };

  // A barrier.
  __device__ TileScorer(const SelectionArgs& args, const Sequence& sequence,
                        int tile, Shared& shared)
      : args_(args),
        sequence_(sequence),
        shared_(shared),
        seat_(args.batch.row_seats[sequence.first_row]),
        first_query_(tile * kTileQueries),
        end_query_(min(first_query_ + kTileQueries, sequence.queries)),
        first_position_(PositionOf(first_query_)),
        last_position_(PositionOf(end_query_ - 1)),
        slices_(CeilDiv(end_query_ - first_query_, 16)) {
    __syncthreads();
    LoadQueries();
    __syncthreads();
  }

  // By one warp. `next` is the block that it takes after this, or negative.
  __device__ void Score(int block, int next) const {
    const int start = block * args_.selection.block_size;
    const int end = min(start + args_.selection.block_size, last_position_ + 1);
    if (start >= end) return;
    for (int slice = 0; slice < slices_; ++slice) {
      Best(slice) = {-INFINITY, -INFINITY};
    }
    for (int key = max(start, args_.batch.first_key); key < end; key += kKeys) {
      Keys keys;
      LoadKeys(
          key, end,
          key + kKeys < end ? key + kKeys : next * args_.selection.block_size,
          keys);
      const bool causal = end - 1 > first_position_;
#pragma unroll 1
      for (int slice = 0; slice < slices_; ++slice) {
        ScoreSlice(slice, keys, key, causal);
      }
    }
    for (int slice = 0; slice < slices_; ++slice) {
      const float low = ReduceLanes(Best(slice).x, Max{}, 4);
      const float high = ReduceLanes(Best(slice).y, Max{}, 4);
      const int which = Lane() % 4;
      const int query = QueryOf(slice, which);
      if (which >= 2 || query >= end_query_) continue;
      const int64_t line =
          (sequence_.first_row - args_.first_row) * args_.heads + query;
      args_.scores[line * args_.max_blocks + block] = which == 0 ? low : high;
    }
  }

 private:
  __device__ static int Lane() { return threadIdx.x % kWarpSize; }

  __device__ float2& Best(int slice) const {
    return shared_.best[threadIdx.x / kWarpSize][slice][Lane()];
  }

  // This lane's first (0) or second (1).
  __device__ int QueryOf(int slice, int which) const {
    return first_query_ + slice * 16 + which * 8 + Lane() / 4;
  }

  __device__ int PositionOf(int query) const {
    return sequence_.position + query / args_.heads;
  }

  __device__ void LoadQueries() const {
    for (int slice = threadIdx.x / kWarpSize; slice < slices_;
         slice += kWarps) {
      const uint2* from[2];
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const int query = min(QueryOf(slice, which), end_query_ - 1);
        from[which] = reinterpret_cast<const uint2*>(
            RowOf(args_.queries, sequence_.first_row + query / args_.heads) +
            query % args_.heads * kDim);
      }
      uint4 fragments[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int at = (step / kChunkSteps * 4 + Lane() % 4) * kChunkSteps +
                       step % kChunkSteps;
        const uint2 low = from[0][at];
        const uint2 high = from[1][at];
        fragments[step] = make_uint4(low.x, high.x, low.y, high.y);
      }
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        shared_.queries[slice][step][Lane()] = fragments[step];
      }
    }
  }

  __device__ StoredVector KeyAt(int position) const {
    const KvCache& cache = args_.keys;
    return VectorInPage(cache, BytesOfVector(kDim, DType::kBFloat16, kFormat),
                        PageOf(cache, args_.batch.table, seat_, position), 0,
                        position % cache.page_size);
  }

  // Registers hold one set of keys, so the next can only wait in L2.
  __device__ void Prefetch(int first) const {
    const int position = (first / kRunKeys + Lane()) * kRunKeys;
    if (first < 0 || Lane() >= kKeys / kRunKeys || position > last_position_) {
      return;
    }
    constexpr VectorBytes kBytes =
        BytesOfVector(kDim, DType::kBFloat16, kFormat);
    const StoredVector run = KeyAt(position);
    PrefetchToL2(run.elements, kRunKeys * kBytes.elements);
    if (kBytes.scale > 0) PrefetchToL2(run.scale, kRunKeys * kBytes.scale);
  }

  // The last key stands in for those past `end`, which changes no maximum.
  // `next` is where the following call starts, or negative.
  __device__ void LoadKeys(int first, int end, int next, Keys& keys) const {
    StoredVector from[kKeys / 8];
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      from[i] = KeyAt(min(first + i * 8 + Lane() / 4, end - 1));
    }
    uint4 chunks[kKeys / 8][kChunks];
    float scales[kKeys / 8] = {};
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        chunks[i][j] = __ldcg(reinterpret_cast<const uint4*>(from[i].elements) +
                              j * 4 + Lane() % 4);
      }
      if (kFormat != Quantization::kNone) scales[i] = __ldcg(from[i].scale);
    }
    Prefetch(next);
    __syncwarp();  // Keeps the compiler from delaying the loads.
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const uint32_t factors = Fp8Factors(scales[i], scales[i]);
#pragma unroll
      for (int j = 0; j < 4 * kChunks; ++j) {
        const uint4& chunk = chunks[i][j / 4];
        const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
        WidenInOrder<kFormat>(words[j % 4], factors,
                              &keys[i][j * kPacking<kFormat>]);
      }
    }
  }

  __device__ void ScoreSlice(int slice, const Keys& keys, int first_key,
                             bool causal) const {
    float scores[kKeys / 2] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4 fragment = shared_.queries[slice][step][Lane()];
      const uint32_t a[] = {fragment.x, fragment.y, fragment.z, fragment.w};
#pragma unroll
      for (int i = 0; i < kKeys / 8; ++i) {
        WarpMma(&scores[4 * i], a, &keys[i][2 * step]);
      }
    }
    if (causal) {
      const int base = first_key + Lane() % 4 * 2;
      const int last[] = {PositionOf(QueryOf(slice, 0)) - base,
                          PositionOf(QueryOf(slice, 1)) - base};
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        if (i / 4 * 8 + i % 2 > last[i / 2 % 2]) scores[i] = -INFINITY;
      }
    }
    float2 best = Best(slice);
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 4) {
      best = {fmaxf(best.x, fmaxf(scores[i], scores[i + 1])),
              fmaxf(best.y, fmaxf(scores[i + 2], scores[i + 3]))};
    }
    Best(slice) = best;
  }

  const SelectionArgs& args_;
  const Sequence& sequence_;
  Shared& shared_;
  const int seat_;
  const int first_query_;
  const int end_query_;
  const int first_position_;
  const int last_position_;
  const int slices_;
};

// Units [first, end) of one sequence, tile after tile.
template <typename Scorer>
__device__ void ScoreUnits(const SelectionArgs& args, const Sequence& sequence,
                           int first, int end,
                           typename Scorer::Shared& shared) {
  for (int tile = first / sequence.blocks; first < end; ++tile) {
    const Scorer scorer(args, sequence, tile, shared);
    const int stop = min(end, (tile + 1) * sequence.blocks);
    for (int unit = first + threadIdx.x / kWarpSize; unit < stop;
         unit += kWarps) {
      const int block = unit - tile * sequence.blocks;
      scorer.Score(block, unit + kWarps < stop ? block + kWarps : -1);
    }
    first = stop;
  }
}

template <typename Scorer>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    ScoreBlocksKernel(const __grid_constant__ SelectionArgs args) {
  extern __shared__ __align__(16) char score_tiles[];
  EnterKernel();
  int units = 0;
  for (int seq = threadIdx.x; seq < args.batch.num_seqs; seq += kThreads) {
    units += Describe(args, seq).units();
  }
  const int share = CeilDiv(ReduceBlock(units, Sum{}), gridDim.x);

  // Counted from the first unit of sequence `base`. Every warp does the same.
  int first = blockIdx.x * share;
  for (int base = 0; base < args.batch.num_seqs && first + share > 0;
       base += kWarpSize) {
    const int own = Describe(args, base + threadIdx.x % kWarpSize).units();
    const int before = ScanLanes(own) - own;
    for (unsigned ours =
             __ballot_sync(kWholeWarp, own > 0 && before + own > first &&
                                           before < first + share);
         ours != 0; ours &= ours - 1) {
      const int lane = __ffs(ours) - 1;
      const Sequence sequence = Describe(args, base + lane);
      const int start = first - __shfl_sync(kWholeWarp, before, lane);
      ScoreUnits<Scorer>(
          args, sequence, max(start, 0), min(start + share, sequence.units()),
          *reinterpret_cast<typename Scorer::Shared*>(score_tiles));
    }
    first -= __shfl_sync(kWholeWarp, before + own, kWarpSize - 1);
  }
}

template <int kDim, Quantization kFormat>
cudaError_t LaunchScorer(const Queue& queue, const SelectionArgs& args) {
  using Scorer = TileScorer<kDim, kFormat>;
  return Launch<ScoreBlocksKernel<Scorer>>(
      queue,
      {kBlocksPerMultiprocessor * queue.multiprocessors, kThreads,
       sizeof(typename Scorer::Shared)},
      args);
}

}  // namespace

cudaError_t LaunchScoreBlocks(const Queue& queue, const SelectionArgs& args) {
  using enum Quantization;
  const bool fp8 = args.keys.quantization == kFp8;
  if (args.keys.head_dim == 64) {
    return (fp8 ? LaunchScorer<64, kFp8> : LaunchScorer<64, kNone>)(queue,
                                                                    args);
  }
  return (fp8 ? LaunchScorer<128, kFp8> : LaunchScorer<128, kNone>)(queue,
                                                                    args);
}

}  // namespace baton::kernels::cuda
