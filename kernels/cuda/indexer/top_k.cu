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
constexpr int kGroups = 4096;  // Also the room for candidates.
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr int kThreadBins = kBins / kThreads;
constexpr int kThreadGroups = kGroups / kThreads;
constexpr int kWide = 32;  // Loads that a thread has under way in a long pass.

// Keeps the values above `least`, and the first `ties` that equal it.
struct Cut {
  float least;
  int ties;
};

struct Shared {
  uint32_t bins[kBins];  // Zero between searches.
  uint32_t of_warp[kWarpSize];
  uint32_t digit;
  int wanted;
  float values[kGroups];
  int indices[kGroups];
};

// A list that FindCut and Collect can read. NaN marks its end, being neither
// above nor equal to any cut.
struct Values {
  __device__ float operator[](int index) const {
    return index < size ? fmaxf(data[index], -INFINITY) : NAN;
  }

  const float* data;
  int size;
};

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
#pragma unroll 4
    for (int i = threadIdx.x; i < values.size; i += kThreads) {
      const uint32_t key = ToKey(values[i]);
      if ((key & known) == prefix) {
        atomicAdd(&shared.bins[(key >> low) % kBins], 1);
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
      }
      left -= counts[i];
    }
    __syncthreads();
    prefix |= shared.digit << low;
    known = ~0U << low;
    wanted = shared.wanted;
  }
  return {FromKey(prefix), wanted};
}

// Bit i of each is about one of a thread's consecutive values.
struct Verdicts {
  uint32_t above = 0;
  uint32_t equal = 0;
};

template <int kWidth>
__device__ Verdicts Judge(Values values, int first, float least) {
  const int lane = threadIdx.x % kWarpSize;
  float own[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    // A warp's wide loads are coalesced, and its votes transpose them.
    own[i] =
        values[kWidth == kWide ? first + (i - lane) * kWide + lane : first + i];
  }
  Verdicts verdicts;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if constexpr (kWidth == kWide) {
      const Verdicts votes = {__ballot_sync(kWholeWarp, own[i] > least),
                              __ballot_sync(kWholeWarp, own[i] == least)};
      if (lane == i) verdicts = votes;
    } else {
      verdicts.above |= uint32_t{own[i] > least} << i;
      verdicts.equal |= uint32_t{own[i] == least} << i;
    }
  }
  return verdicts;
}

// Calls keep(rank, index) for the values that `cut` keeps, ranked by index, and
// returns their number. Ends with a barrier.
template <int kWidth, typename Keep>
__device__ int Collect(Values values, Cut cut, Shared& shared,
                       const Keep& keep) {
  static_assert(kThreads * kWidth < 1 << 16, "two counts share a word");
  int above = 0;
  int equal = 0;
  for (int base = 0; base < values.size; base += kThreads * kWidth) {
    const int first = base + threadIdx.x * kWidth;
    const Verdicts verdicts = Judge<kWidth>(values, first, cut.least);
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
  float maxima[kThreadGroups];
#pragma unroll
  for (float& maximum : maxima) maximum = -INFINITY;
  for (int base = threadIdx.x; base < logits.size; base += kThreads * kWide) {
    float own[kWide];
#pragma unroll
    for (int i = 0; i < kWide; ++i) own[i] = logits[base + i * kThreads];
#pragma unroll
    for (int i = 0; i < kWide; ++i) {
      maxima[i % kThreadGroups] = fmaxf(maxima[i % kThreadGroups], own[i]);
    }
  }
  // Here and below, FindCut has each thread read the values that it wrote.
#pragma unroll
  for (int i = 0; i < kThreadGroups; ++i) {
    shared.values[i * kThreads + threadIdx.x] = maxima[i];
  }
  const float floor = FindCut({shared.values, kGroups}, top_k, shared).least;

  const int size =
      Collect<kWide>(logits, {floor, top_k}, shared, [&](int rank, int index) {
        if (rank < kGroups) shared.indices[rank] = index;
      });
  if (size > kGroups) return 0;
#pragma unroll
  for (int i = 0; i < kThreadGroups; ++i) {
    const int rank = i * kThreads + threadIdx.x;
    if (rank < size) shared.values[rank] = logits.data[shared.indices[rank]];
  }
  return size;
}

__global__ void __launch_bounds__(kThreads)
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

  Values values = {
      slice.logits + blockIdx.x * slice.logits_stride + batch.first_key, seen};
  const int listed = seen > 2 * kGroups && 2 * top_k <= kGroups
                         ? Shortlist(values, top_k, shared)
                         : 0;
  if (listed > 0) values = {shared.values, listed};
  Collect<kThreadGroups>(
      values, FindCut(values, top_k, shared), shared, [&](int rank, int index) {
        chosen[rank] =
            batch.first_key + (listed > 0 ? shared.indices[index] : index);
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
