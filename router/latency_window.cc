#include "router/latency_window.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton::router {

void LatencyWindow::Add(absl::Time now, double seconds, int count) {
  if (count <= 0) return;
  const double octaves =
      seconds > kShortest ? std::log2(seconds / kShortest) : 0;
  const auto bucket =
      static_cast<int>(std::min(octaves * kBucketsPerOctave, kBuckets - 1.0));
  const int64_t number = absl::ToUnixSeconds(now) / kSliceSeconds;
  const absl::MutexLock lock(&mutex_);
  Slice& slice = slices_[number % kSlices];
  if (slice.number < number) slice = {.number = number};
  slice.counts[bucket] += count;
}

double LatencyWindow::Percentile(absl::Time now, double share) const {
  const int64_t number = absl::ToUnixSeconds(now) / kSliceSeconds;
  std::array<int64_t, kBuckets> counts{};
  {
    const absl::MutexLock lock(&mutex_);
    for (const Slice& slice : slices_) {
      if (slice.number <= number - kSlices) continue;
      for (int i = 0; i < kBuckets; ++i) counts[i] += slice.counts[i];
    }
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  if (counts.back() == 0) return 0;
  const int64_t rank = std::clamp<int64_t>(
      std::llround(std::ceil(share * static_cast<double>(counts.back()))), 1,
      counts.back());
  const auto bucket = std::ranges::lower_bound(counts, rank) - counts.begin();
  return kShortest *
         std::exp2((static_cast<double>(bucket) + 0.5) / kBucketsPerOctave);
}

}  // namespace baton::router
