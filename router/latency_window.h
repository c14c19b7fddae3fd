// Percentiles of recent durations, in constant space.
#ifndef BATON_ROUTER_LATENCY_WINDOW_H_
#define BATON_ROUTER_LATENCY_WINDOW_H_

#include <array>
#include <cstdint>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton::router {

// A sample counts for 50 to 60 seconds. Any thread may call it, with times from
// SteadyNow.
class LatencyWindow {
 public:
  void Add(absl::Time now, double seconds, int count = 1);

  // The duration that `share` of the samples do not exceed, within about 2%.
  // 0 if there is none.
  double Percentile(absl::Time now, double share) const;

 private:
  static constexpr int kSlices = 6;
  static constexpr int kSliceSeconds = 10;
  // From a microsecond to over an hour.
  static constexpr double kShortest = 1e-6;
  static constexpr int kBucketsPerOctave = 16;
  static constexpr int kBuckets = 32 * kBucketsPerOctave;

  struct Slice {
    int64_t number = 0;
    std::array<uint32_t, kBuckets> counts{};
  };

  mutable absl::Mutex mutex_;
  std::array<Slice, kSlices> slices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::router

#endif  // BATON_ROUTER_LATENCY_WINDOW_H_
