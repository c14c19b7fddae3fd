// Workers with the real scheduler and page pool, and a router with the real
// placement. Only the time that steps and transfers take is modelled.
#ifndef BATON_BENCH_SIMULATED_FLEET_H_
#define BATON_BENCH_SIMULATED_FLEET_H_

#include <cstdint>
#include <span>
#include <vector>

#include "cli/bench/trace.h"
#include "router/placer.h"

namespace baton::bench {

struct Deployment {
  int prefill_workers = 0;
  int decode_workers = 0;
  double speed_up = 1;
  bool round_robin = false;
};

struct Latency {
  double first_token = 0;
  double per_token = 0;  // The mean, after the first.
};

struct Replayed {
  double seconds = 0;  // From the first arrival to the last.
  double reuse = 0;    // The share of prompt tokens that no worker computed.
  // For each worker of the role that computes prompts, its steps' share of
  // `seconds`.
  std::vector<double> busy;
  std::vector<Latency> latencies;
};

Replayed Simulate(const std::vector<TraceRequest>& trace,
                  const Deployment& deployment);

// Every worker is ready, and linked to all those of the other role.
router::Placer LinkedPlacer(const std::vector<bool>& is_prefill);
router::Demand DemandOf(std::span<const int32_t> prompt,
                        const TraceRequest& request);

}  // namespace baton::bench

#endif  // BATON_BENCH_SIMULATED_FLEET_H_
