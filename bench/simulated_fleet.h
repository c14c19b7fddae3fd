// Workers with the real scheduler and page pool, and a router with the real
// placement. Only the time that steps and transfers take is modelled.
#ifndef BATON_BENCH_SIMULATED_FLEET_H_
#define BATON_BENCH_SIMULATED_FLEET_H_

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "cli/bench/trace.h"
#include "cli/sizing/sample.h"

namespace baton::router {
class Placer;
struct Demand;
}  // namespace baton::router

namespace baton::bench {

inline constexpr int32_t kChunkTokens = 4096;
inline constexpr int32_t kMaxRunning = 256;

// Given the time, the workers' reports and its last answer, how many there
// should be: at least one of each.
using Resizer = std::function<sizing::Counts(
    double now, std::span<const sizing::Sample> workers,
    const sizing::Counts& asked)>;

struct Deployment {
  // These are ready from the start.
  int prefill_workers = 0;
  int decode_workers = 0;
  double speed_up = 1;
  bool round_robin = false;
  int32_t page_size = 64;            // Divides kMooncakeBlockTokens.
  int32_t pool_tokens = 32'000'000;  // So many that none is evicted.

  // A new worker serves after `startup_seconds`, with an empty cache. One that
  // is removed takes nothing new, and goes when its requests have ended.
  Resizer resize;
  double resize_interval = 5;
  double startup_seconds = 60;
};

struct Latency {
  double arrived_at = 0;
  double first_token = 0;
  double wait_for_decode = 0;  // Of that, for a seat and pages.
  double per_token = 0;        // The mean, after the first.
};

struct Replayed {
  double seconds = 0;  // From the first arrival to the last.
  double reuse = 0;    // The share of prompt tokens that no worker computed.
  // For each worker of the role that computes prompts, its steps' share of
  // `seconds`.
  std::vector<double> busy;
  std::vector<Latency> latencies;
  // Within `seconds`, with start-ups and drains.
  sizing::ByRole<double> gpu_seconds;
  sizing::ByRole<double> busy_seconds;
};

Replayed Simulate(const std::vector<TraceRequest>& trace,
                  const Deployment& deployment);

// Every worker is ready, and linked to all those of the other role.
router::Placer LinkedPlacer(const std::vector<bool>& is_prefill);
router::Demand DemandOf(std::span<const int32_t> prompt,
                        const TraceRequest& request);

}  // namespace baton::bench

#endif  // BATON_BENCH_SIMULATED_FLEET_H_
