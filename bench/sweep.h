// A load that rises and falls, and how well a fleet serves it.
#ifndef BATON_BENCH_SWEEP_H_
#define BATON_BENCH_SWEEP_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "bench/simulated_fleet.h"
#include "cli/bench/trace.h"
#include "cli/sizing/autoscaler.h"
#include "cli/sizing/recommend.h"

namespace baton::bench {

// What `baton plan --gpu-memory 140` gives Qwen3-8B, rounded down.
inline constexpr int32_t kPoolTokens = 768'000;
inline constexpr double kWantedShare = 0.95;

// The same requests, with the trace's clock running faster by a factor that
// passes evenly through `speeds` from the start to the end.
std::vector<TraceRequest> Swept(std::vector<TraceRequest> trace,
                                const std::vector<double>& speeds);

// They come at random, and share no prefix.
std::vector<TraceRequest> RandomRequests(const sizing::Workload& workload,
                                         int count, uint64_t seed);

// The simulated workers, as `baton plan` would see them.
sizing::WorkerKind SimulatedWorker();

struct Scenario {
  std::vector<TraceRequest> trace;
  sizing::Targets targets;
  int32_t page_size = kMooncakeBlockTokens;
  double startup_seconds = 60;

  bool IsOnTime(const Latency& latency) const;
  double ShareOnTime(const Replayed& outcome) const;
  Replayed Run(const sizing::Counts& first, Resizer resize = nullptr) const;

  // With the defaults of `baton autoscale`, and a budget that does not bind.
  // `changed` hears of each decision that changes a count.
  Replayed RunAutoscaled(
      const sizing::Counts& first,
      const std::function<void(double now, const sizing::Decision&)>& changed)
      const;
};

inline double GpuHours(const Replayed& outcome) {
  return (outcome.gpu_seconds.prefill + outcome.gpu_seconds.decode) / 3600;
}

}  // namespace baton::bench

#endif  // BATON_BENCH_SWEEP_H_
