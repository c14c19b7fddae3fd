// Exact top-k, a block to a row. A radix search finds the least logit to keep,
// and a scan then writes the kept positions in order.
//
// That would read a long row four times. So the row is first dealt out into
// kGroups groups. At least k logits reach the k-th largest of their maxima, and
// usually few more, so the search can run over those alone, in shared memory.
#include <cmath>

#include "kernels/cuda/indexer/kernels.h"
#include "kernels/cuda/indexer/scan.cuh"
#include "kernels/indexer_rules.h"

namespace baton::kernels::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kQuad = 4;                   // Values in a load.
constexpr int kGroups = kThreads * kQuad;  // Also the room for candidates.
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr int kThreadBins = kBins / kThreads;
constexpr int kLongLoads = 8;  // That a thread has under way in a long pass.

// Keeps the values above `least`, and the first `ties` that equal it.
struct Cut {
  float least;
  int ties;
};

struct alignas(kChunkBytes) Quad {
  float at[kQuad];
};

struct Shared {
  Quad values[kThreads];
  int positions[kGroups];
  uint32_t bins[kBins];  // Zero between searches.
  uint32_t of_warp[kWarpSize];
  uint32_t digit;
  int wanted;  // Of the values with that digit.
  bool wants_all;
};

// The indices [begin, end) of an array, in global or shared memory.
struct Values {
  // Any multiple of kQuad is safe to ask for. With no branch, loads overlap.
  __device__ Quad From(int index) const {
    return quads[static_cast<unsigned>(min(index, end - 1)) / kQuad];
  }
  __device__ bool Has(int index) const { return index >= begin && index < end; }
  // Has(first + i) in bit i. `begin` is small.
  __device__ uint32_t Mask(int first) const {
    return __funnelshift_lc(~0U, 0, max(end - first, 0)) &
           ~0U << max(begin - first, 0);
  }

  const Quad* quads;
  int begin;
  int end;
};

__device__ float Ranked(float logit) { return fmaxf(logit, -INFINITY); }

// Integers in the order of the floats, with both zeros alike.
__device__ uint32_t ToKey(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

__device__ float FromKey(uint32_t key) {
  return __uint_as_float(key >> 31 != 0 ? key & 0x7fffffff : ~key);
}

// The cut that keeps `wanted` of `values`, which has that many.
__device__ Cut FindCut(Values values, int wanted, Shared& shared) {
  uint32_t prefix = 0;
  uint32_t known = 0;  // The bits of `prefix` that are settled.
#pragma unroll 1
  for (int low = 32 - kDigitBits; known != ~0U;
       low = max(low - kDigitBits, 0)) {
    for (int first = threadIdx.x * kQuad; first < values.end;
         first += kGroups) {
      const Quad quad = values.From(first);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const uint32_t key = ToKey(Ranked(quad.at[i]));
        if (values.Has(first + i) && (key & known) == prefix) {
          atomicAdd(&shared.bins[(key >> low) % kBins], 1);
        }
      }
    }
    __syncthreads();

    // Low threads take the high bins.
    const int top = kBins - 1 - threadIdx.x * kThreadBins;
    int counts[kThreadBins];
    uint32_t own = 0;
#pragma unroll
    for (int i = 0; i < kThreadBins; ++i) {
      own += counts[i] = shared.bins[top - i];
      shared.bins[top - i] = 0;
    }
    int left = wanted - ScanBlock(own, shared.of_warp).before;
#pragma unroll
    for (int i = 0; i < kThreadBins; ++i) {
      if (left > 0 && left <= counts[i]) {
        shared.digit = top - i;
        shared.wanted = left;
        shared.wants_all = left == counts[i];
      }
      left -= counts[i];
    }
    __syncthreads();
    prefix |= shared.digit << low;
    known = ~0U << low;
    wanted = shared.wanted;
    if (shared.wants_all) break;  // The least with this prefix is a cut, then.
  }
  return {Ranked(FromKey(prefix)), wanted};
}

// Bit i of each is about one of a thread's consecutive values.
struct Verdicts {
  uint32_t above = 0;
  uint32_t equal = 0;
};

// Among eight lanes, nibble i of lane j becomes nibble j of lane i.
__device__ uint32_t TransposeNibbles(uint32_t word) {
  constexpr uint32_t kLow[] = {0x0f0f0f0f, 0x00ff00ff, 0x0000ffff};
#pragma unroll
  for (int step = 0; step < 3; ++step) {
    const uint32_t other = __shfl_xor_sync(kWholeWarp, word, 1 << step);
    word = (threadIdx.x >> step & 1) == 0
               ? (word & kLow[step]) | (other & kLow[step]) << (4 << step)
               : (word & ~kLow[step]) | (other & ~kLow[step]) >> (4 << step);
  }
  return word;
}

// Of kLoads quads from `first`. In a long pass, eight lanes read each other's
// values together, in whole cache lines, and then exchange the verdicts.
template <int kLoads>
__device__ Verdicts Judge(Values values, int first, float least) {
  static_assert(kLoads == 1 || kLoads == 8);
  const int lane = threadIdx.x % kLoads;
  Quad quads[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    quads[i] = values.From(first + ((i - lane) * kLoads + lane) * kQuad);
  }
  __syncwarp();  // Or the compiler waits for each load before the next.
  Verdicts verdicts;
#pragma unroll
  for (int i = 0; i < kLoads * kQuad; ++i) {
    const float value = Ranked(quads[i / kQuad].at[i % kQuad]);
    if (value > least) verdicts.above |= 1U << i;
    if (value == least) verdicts.equal |= 1U << i;
  }
  if constexpr (kLoads > 1) {
    verdicts = {TransposeNibbles(verdicts.above),
                TransposeNibbles(verdicts.equal)};
  }
  const uint32_t mask = values.Mask(first);
  return {verdicts.above & mask, verdicts.equal & mask};
}

// Calls keep(rank, index) for the values that `cut` keeps, ranked by index, and
// returns their number. Ends with a barrier.
template <int kLoads, typename Keep>
__device__ int Collect(Values values, Cut cut, Shared& shared,
                       const Keep& keep) {
  constexpr int kWidth = kLoads * kQuad;
  static_assert(kThreads * kWidth < 1 << 16, "two counts share a word");
  int above = 0;
  int equal = 0;
  for (int base = 0; base < values.end; base += kThreads * kWidth) {
    const int first = base + threadIdx.x * kWidth;
    const Verdicts verdicts = Judge<kLoads>(values, first, cut.least);
    const Scanned<uint32_t> sums = ScanBlock<uint32_t>(
        __popc(verdicts.above) | __popc(verdicts.equal) << 16, shared.of_warp);
    int ties = equal + (sums.before >> 16);
    int rank = above + (sums.before & 0xffff) + min(ties, cut.ties);
    for (uint32_t rest = verdicts.above | verdicts.equal; rest != 0;
         rest &= rest - 1) {
      const int bit = __ffs(rest) - 1;
      if ((verdicts.above >> bit & 1) != 0 || ties++ < cut.ties) {
        keep(rank++, first + bit);
      }
    }
    above += sums.total & 0xffff;
    equal += sums.total >> 16;
    __syncthreads();
  }
  return above + min(equal, cut.ties);
}

// Puts a superset of the top k into shared memory, in order. Returns its size,
// or 0 if it does not fit.
__device__ int Shortlist(Values logits, int top_k, Shared& shared) {
  Quad maxima = {{-INFINITY, -INFINITY, -INFINITY, -INFINITY}};
  for (int first = threadIdx.x * kQuad; first < logits.end;
       first += kLongLoads * kGroups) {
    Quad quads[kLongLoads];
#pragma unroll
    for (int i = 0; i < kLongLoads; ++i) {
      quads[i] = logits.From(first + i * kGroups);
    }
#pragma unroll
    for (int i = 0; i < kLongLoads; ++i) {
      const uint32_t mask = logits.Mask(first + i * kGroups);
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        if ((mask >> j & 1) != 0)
          maxima.at[j] = fmaxf(maxima.at[j], quads[i].at[j]);
      }
    }
  }
  // Here and below, FindCut has each thread read the values that it wrote.
  shared.values[threadIdx.x] = maxima;
  const float floor = FindCut({shared.values, 0, kGroups}, top_k, shared).least;

  const int size = Collect<kLongLoads>(logits, {floor, top_k}, shared,
                                       [&](int rank, int position) {
                                         if (rank < kGroups)
                                           shared.positions[rank] = position;
                                       });
  if (size > kGroups) return 0;
  Quad listed;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const int rank = min(static_cast<int>(threadIdx.x) * kQuad + i, size - 1);
    listed.at[i] =
        reinterpret_cast<const float*>(logits.quads)[shared.positions[rank]];
  }
  shared.values[threadIdx.x] = listed;
  return size;
}

__global__ void __launch_bounds__(kThreads, 1)
    IndexTopKKernel(Batch batch, int top_k, IndexSlice slice,
                    int32_t* selection) {
  __shared__ Shared shared;
  EnterKernel();
  const int row = slice.first_row + blockIdx.x;
  const int seen = PositionsSeen(batch, row);
  int32_t* chosen = selection + int64_t{row} * top_k;
  if (seen <= top_k) {
    for (int i = threadIdx.x; i < top_k; i += kThreads) {
      chosen[i] = i < seen ? batch.first_key + i : -1;
    }
    return;
  }
  for (int i = threadIdx.x; i < kBins; i += kThreads) shared.bins[i] = 0;
  __syncthreads();

  Values values = {reinterpret_cast<const Quad*>(
                       slice.logits + blockIdx.x * slice.logits_stride),
                   batch.first_key, batch.first_key + seen};
  const int listed = seen > 2 * kGroups && 2 * top_k <= kGroups
                         ? Shortlist(values, top_k, shared)
                         : 0;
  if (listed > 0) values = {shared.values, 0, listed};
  Collect<1>(values, FindCut(values, top_k, shared), shared,
             [&](int rank, int index) {
               chosen[rank] = listed > 0 ? shared.positions[index] : index;
             });
}

}  // namespace

cudaError_t LaunchIndexTopK(const Queue& queue, const Batch& batch,
                            int32_t top_k, const IndexSlice& slice,
                            int32_t* selection) {
  return Launch<IndexTopKKernel>(queue, {slice.rows, kThreads}, batch, top_k,
                                 slice, selection);
}

}  // namespace baton::kernels::cuda
