// The tokens of one row that are still in the running, shared by one block.
//
// Cut-offs are found by radix selection over integer weights, so nothing is
// sorted and no result depends on the order in which threads get there.
#ifndef BATON_KERNELS_CUDA_CANDIDATES_CUH_
#define BATON_KERNELS_CUDA_CANDIDATES_CUH_

#include <cfloat>
#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace baton::kernels::cuda {

inline constexpr int kSampleThreads = 1024;

// Calls visit(token, logit) for this thread's share of an aligned row, in
// ascending order.
template <typename Visit>
__device__ inline void ForEachLogit(const float* row, int size, Visit visit) {
  constexpr int kFetch = 4;  // Loads in flight.
  const auto* fours = reinterpret_cast<const float4*>(row);
  const auto visit_four = [&](int quad, float4 logits) {
    visit(4 * quad, logits.x);
    visit(4 * quad + 1, logits.y);
    visit(4 * quad + 2, logits.z);
    visit(4 * quad + 3, logits.w);
  };
  const int quads = size / 4;
  int quad = threadIdx.x;
  // A branch among the visits would make the compiler delay the loads.
  for (; quad + (kFetch - 1) * kSampleThreads < quads;
       quad += kFetch * kSampleThreads) {
    float4 fetched[kFetch];
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      fetched[i] = fours[quad + i * kSampleThreads];
    }
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      visit_four(quad + i * kSampleThreads, fetched[i]);
    }
  }
#pragma unroll 1
  for (; quad < quads; quad += kSampleThreads) visit_four(quad, fours[quad]);
  const int last = 4 * quads + threadIdx.x;
  if (last < size) visit(last, row[last]);
}

// Every thread of the block makes the same calls. One exists at a time.
class Candidates {
 public:
  static constexpr int kDigitBits = 12;
  static constexpr int kBins = 1 << kDigitBits;
  static constexpr int kListCapacity = 4096;

  struct Shared {
    // Halves of 64-bit weights: only 32-bit shared atomics are native.
    uint32_t low[kBins];
    uint32_t high[kBins];
    int32_t list[kListCapacity];
    uint64_t warp_weights[kSampleThreads / kWarpSize];
    uint64_t weight_before;
    uint32_t digit;
    int32_t listed;
  };

  // Starts with every token that is not banned.
  __device__ Candidates(const float* logits, int size, float largest,
                        float temperature, Shared& shared)
      : logits_(logits),
        size_(size),
        largest_(largest),
        temperature_(temperature),
        shared_(shared) {}

  // Calls visit(token, logit, -z) for this thread's share, in any order.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    const auto offer = [&](int token, float logit) {
      const float gap = fabsf((largest_ - logit) / temperature_);
      if (gap <= max_gap_) visit(token, logit, gap);
    };
    if (listed_ > kListCapacity) return ForEachLogit(logits_, size_, offer);
    for (int i = threadIdx.x; i < listed_; i += kSampleThreads) {
      offer(shared_.list[i], logits_[shared_.list[i]]);
    }
  }

  // Keeps the `count` likeliest, and any that tie with the last.
  __device__ void KeepCount(int count) { Keep(count, 0); }

  // Keeps the fewest likeliest that have `share` of the probability, and ties.
  __device__ void KeepMass(float share) { Keep(0, share); }

 private:
  static constexpr int kBinsPerThread = kBins / kSampleThreads;

  // Gaps are not negative, so their bits order as they do. Each round fixes
  // more of the bits of the last gap to keep.
  __device__ void Keep(int count, float share) {
    uint32_t prefix = 0;
    uint64_t wanted = count;
    bool first = true;
#pragma unroll 1
    for (int unknown = 31; unknown > 0; first = false) {
      const int shift = max(unknown - kDigitBits, 0);
      Tally(count > 0, prefix, unknown, shift);
      uint64_t total;
      const uint64_t before = WeightBeforeThread(total);
      if (first && count == 0) {
        wanted = max(1.0, ceil(static_cast<double>(total) * share));
      }
      if (wanted > total) return;
      FindDigit(before, wanted);
      wanted -= shared_.weight_before;
      prefix |= shared_.digit << shift;
      unknown = shift;
      max_gap_ = fminf(max_gap_, __uint_as_float(prefix | ((1 << shift) - 1)));
      if (first && listed_ > kListCapacity) TryToList();
    }
  }

  // Weighs, by their next digit, the gaps that start with `prefix`.
  __device__ void Tally(bool by_count, uint32_t prefix, int unknown,
                        int shift) {
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kSampleThreads) {
      shared_.low[bin] = 0;
      shared_.high[bin] = 0;
    }
    __syncthreads();
    ForEach([&](int, float, float gap) {
      const uint32_t rest = __float_as_uint(gap) ^ prefix;
      if (rest >> unknown != 0) return;
      const uint64_t weight =
          by_count ? 1 : static_cast<uint64_t>(__expf(-gap) * 0x1p40f);
      const auto low = static_cast<uint32_t>(weight);
      const uint32_t old = atomicAdd(&shared_.low[rest >> shift], low);
      const uint32_t high = (weight >> 32) + (old + low < old);
      if (high != 0) atomicAdd(&shared_.high[rest >> shift], high);
    });
    __syncthreads();
  }

  __device__ uint64_t WeightOfOwnBin(int i) const {
    const int bin = threadIdx.x * kBinsPerThread + i;
    return uint64_t{shared_.high[bin]} << 32 | shared_.low[bin];
  }

  __device__ uint64_t WeightBeforeThread(uint64_t& total) {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned warp = threadIdx.x / kWarpSize;
    uint64_t own = 0;
    for (int i = 0; i < kBinsPerThread; ++i) own += WeightOfOwnBin(i);
    const uint64_t through = ScanLanes(own);
    if (lane == kWarpSize - 1) shared_.warp_weights[warp] = through;
    __syncthreads();
    const uint64_t of_warp = shared_.warp_weights[lane];
    total = ReduceLanes(of_warp, Sum{});
    return ReduceLanes(lane < warp ? of_warp : 0, Sum{}) + through - own;
  }

  // Publishes the bin in which the weights first add up to `wanted`.
  __device__ void FindDigit(uint64_t before, uint64_t wanted) {
    for (int i = 0; i < kBinsPerThread; ++i) {
      const uint64_t through = before + WeightOfOwnBin(i);
      if (before < wanted && wanted <= through) {
        shared_.digit = threadIdx.x * kBinsPerThread + i;
        shared_.weight_before = before;
      }
      before = through;
    }
    if (threadIdx.x == 0) shared_.listed = 0;
    __syncthreads();
  }

  // Few usually survive the first digit. Listing them spares later passes.
  __device__ void TryToList() {
    ForEach([&](int token, float, float) {
      const int index = atomicAdd(&shared_.listed, 1);
      if (index < kListCapacity) shared_.list[index] = token;
    });
    __syncthreads();
    listed_ = shared_.listed;
  }

  const float* const logits_;
  const int size_;
  const float largest_;
  const float temperature_;
  Shared& shared_;
  float max_gap_ = FLT_MAX;
  int listed_ = kListCapacity + 1;  // Above the capacity if there is no list.
};

}  // namespace baton::kernels::cuda

#endif  // BATON_KERNELS_CUDA_CANDIDATES_CUH_
