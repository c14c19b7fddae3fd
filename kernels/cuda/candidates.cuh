// The tokens of one row that are still in the running, shared by its team.
// Nothing is sorted, and each thread's share depends on the row's size alone.
#ifndef BATON_KERNELS_CUDA_CANDIDATES_CUH_
#define BATON_KERNELS_CUDA_CANDIDATES_CUH_

#include <cfloat>
#include <cstdint>

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/sample_team.cuh"

namespace baton::kernels::cuda {

// A block's working copy of its columns of a row.
struct RowPart {
  // Calls visit(token, logit) for this thread's share, in ascending order.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    const int quads = count / 4;
#pragma unroll 2
    for (int quad = threadIdx.x; quad < quads; quad += kSampleThreads) {
      const float4 four = reinterpret_cast<const float4*>(logits)[quad];
      visit(first + 4 * quad, four.x);
      visit(first + 4 * quad + 1, four.y);
      visit(first + 4 * quad + 2, four.z);
      visit(first + 4 * quad + 3, four.w);
    }
    const int last = 4 * quads + threadIdx.x;
    if (last < count) visit(first + last, logits[last]);
  }

  // The same for the few that pass test(token, logit), which has no branch.
  // Four tests then overlap.
  template <typename Test, typename Visit>
  __device__ void ForFew(Test test, Visit visit) const {
#pragma unroll 1
    for (int index = 4 * threadIdx.x; index + 4 <= count;
         index += 4 * kSampleThreads) {
      const float4 four = *reinterpret_cast<const float4*>(logits + index);
      const int token = first + index;
      int passed = test(token, four.x) | test(token + 1, four.y) << 1 |
                   test(token + 2, four.z) << 2 | test(token + 3, four.w) << 3;
      for (; passed != 0; passed &= passed - 1) {
        const int i = __ffs(passed) - 1;
        visit(token + i, logits[index + i]);
      }
    }
    const int last = count / 4 * 4 + threadIdx.x;
    if (last < count && test(first + last, logits[last]))
      visit(first + last, logits[last]);
  }

  // Copies this thread's share from the whole `row`.
  template <bool kToSharedMemory>
  __device__ void Fill(const float* row) const {
    const auto* from = reinterpret_cast<const float4*>(row + first);
    auto* to = reinterpret_cast<float4*>(logits);
    const int quads = count / 4;
    for (int quad = threadIdx.x; quad < quads; quad += kSampleThreads) {
      if constexpr (kToSharedMemory) {
        CopyAsync(SharedAddress(to + quad), from + quad, /*valid=*/true);
      } else {
        to[quad] = from[quad];
      }
    }
    CommitCopies();
    const int last = 4 * quads + threadIdx.x;
    if (last < count) logits[last] = row[first + last];
    AwaitCopies<0>();
  }

  // Negative if `token` is in another part.
  __device__ int IndexOf(int token) const {
    return token < first + count ? token - first : -1;
  }

  float* logits;  // Aligned, as is `first`.
  int first;
  int count;
};

// Every thread of the team makes the same calls. A token's gap is minus its z.
class Candidates {
 public:
  static constexpr int kDigitBits = 11;
  static constexpr int kBins = 1 << kDigitBits;

  struct Shared {
    int of_block[kBins];
    int of_team[kBins];
    int of_warp[kSampleWarps];
    int count_before;
    uint32_t digit;
  };

  // Starts with every token that is not banned. `own_largest` is of this
  // thread's share.
  __device__ Candidates(const RowPart& part, float largest, float own_largest,
                        float temperature)
      : part_(part),
        largest_(largest),
        sharpness_(fminf(1 / temperature, FLT_MAX)),
        own_gap_(GapOf(own_largest)) {}

  __device__ float GapOf(float logit) const {
    return fabsf(__fmul_rn(largest_ - logit, sharpness_));
  }

  // Calls visit(token, logit, gap) for this thread's share.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    if (own_gap_ > max_gap_) return;
    part_.ForEach([&](int token, float logit) {
      const float gap = GapOf(logit);
      if (gap <= max_gap_) visit(token, logit, gap);
    });
  }

  // The same for those that pass test(token, gap), as in RowPart.
  template <typename Test, typename Visit>
  __device__ void ForFew(Test test, Visit visit) const {
    if (own_gap_ > max_gap_) return;
    part_.ForFew(
        [&](int token, float logit) -> bool {
          const float gap = GapOf(logit);
          return (gap <= max_gap_) & test(token, gap);
        },
        [&](int token, float logit) { visit(token, logit, GapOf(logit)); });
  }

  // `gap` is positive.
  __device__ void KeepLikelierThan(float gap) {
    max_gap_ = __uint_as_float(__float_as_uint(gap) - 1);
  }

  // Keeps the `count` likeliest, and any that tie with the last. Gaps are not
  // negative, so their bits order as they do, and each round fixes more of the
  // bits of the last gap to keep.
  __device__ void KeepCount(int count, Shared& shared) {
    uint32_t prefix = 0;
#pragma unroll 1
    for (int unknown = 31; unknown > 0;) {
      const int shift = max(unknown - kDigitBits, 0);
      Tally(prefix, unknown, shift, shared);
      if (!FindDigit(count, shared)) return;
      count -= shared.count_before;
      prefix |= shared.digit << shift;
      unknown = shift;
      max_gap_ = fminf(max_gap_, __uint_as_float(prefix | ((1 << shift) - 1)));
    }
  }

 private:
  static constexpr int kBinsPerThread = kBins / kSampleThreads;

  // Counts, by their next digit, the gaps that start with `prefix`.
  __device__ void Tally(uint32_t prefix, int unknown, int shift,
                        Shared& shared) const {
    for (int bin = threadIdx.x; bin < kBins; bin += kSampleThreads) {
      shared.of_block[bin] = 0;
      shared.of_team[bin] = 0;
    }
    __syncthreads();
    ForEach([&](int, float, float gap) {
      const uint32_t rest = __float_as_uint(gap) ^ prefix;
      if (rest >> unknown == 0) atomicAdd(&shared.of_block[rest >> shift], 1);
    });
    SampleTeam::Meet();
    for (int bin = threadIdx.x; bin < kBins; bin += kSampleThreads) {
      const int count = shared.of_block[bin];
      if (count == 0) continue;
      for (int member = 0; member < SampleTeam::kMembers; ++member) {
        atomicAdd(SampleTeam::At(member, &shared.of_team[bin]), count);
      }
    }
    SampleTeam::Meet();
  }

  // Publishes the bin in which the counts first add up to `wanted`, if any.
  __device__ static bool FindDigit(int wanted, Shared& shared) {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned warp = threadIdx.x / kWarpSize;
    const int* bins = shared.of_team + threadIdx.x * kBinsPerThread;
    int own = 0;
    for (int i = 0; i < kBinsPerThread; ++i) own += bins[i];
    const int through = ScanLanes(own);
    if (lane == kWarpSize - 1) shared.of_warp[warp] = through;
    __syncthreads();
    int before = ReduceLanes(lane < warp ? shared.of_warp[lane] : 0, Sum{}) +
                 through - own;
    bool found = false;
    for (int i = 0; i < kBinsPerThread; before += bins[i++]) {
      if (before >= wanted || wanted > before + bins[i]) continue;
      shared.digit = threadIdx.x * kBinsPerThread + i;
      shared.count_before = before;
      found = true;
    }
    return __syncthreads_or(found);
  }

  const RowPart part_;
  const float largest_;
  const float sharpness_;
  const float own_gap_;
  float max_gap_ = FLT_MAX;
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_CANDIDATES_CUH_
