#include "bench/sweep.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/bench/random.h"

namespace baton::bench {

std::vector<TraceRequest> Swept(std::vector<TraceRequest> trace,
                                const std::vector<double>& speeds) {
  const double start = trace.front().timestamp_ms;
  double sum = 0;
  for (size_t i = 1; i < speeds.size(); ++i)
    sum += (speeds[i - 1] + speeds[i]) / 2;
  const double leg_ms = (trace.back().timestamp_ms - start) / sum;
  if (leg_ms == 0) return trace;

  size_t leg = 0;
  double before = 0;  // The trace's time at the start of that leg, in legs.
  for (TraceRequest& request : trace) {
    const double time = (request.timestamp_ms - start) / leg_ms;
    while (leg + 2 < speeds.size() &&
           time > before + (speeds[leg] + speeds[leg + 1]) / 2) {
      before += (speeds[leg] + speeds[leg + 1]) / 2;
      ++leg;
    }
    // The share x of the leg solves from * x + rise * x^2 / 2 = passed.
    const double from = speeds[leg];
    const double rise = speeds[leg + 1] - from;
    const double passed = time - before;
    const double share =
        2 * passed / (from + std::sqrt(from * from + 2 * rise * passed));
    request.timestamp_ms = (static_cast<double>(leg) + share) * leg_ms;
  }
  return trace;
}

std::vector<TraceRequest> RandomRequests(const sizing::Workload& workload,
                                         int count, uint64_t seed) {
  Random random(seed, 0);
  std::vector<TraceRequest> trace;
  double time = 0;
  for (int line = 1; line <= count; ++line) {
    trace.push_back(
        {line, 1000 * time, workload.input_tokens, workload.output_tokens});
    time += random.Exponential() / workload.rate;
  }
  return trace;
}

sizing::WorkerKind SimulatedWorker() {
  return {sizing::ReferenceCosts(), kChunkTokens, kMaxRunning, kPoolTokens};
}

bool Scenario::IsOnTime(const Latency& latency) const {
  return latency.first_token <= targets.first_token &&
         latency.per_token <= targets.between_tokens;
}

double Scenario::ShareOnTime(const Replayed& outcome) const {
  const auto on_time = std::ranges::count_if(
      outcome.latencies, [this](const Latency& one) { return IsOnTime(one); });
  return static_cast<double>(on_time) / static_cast<double>(trace.size());
}

Replayed Scenario::Run(const sizing::Counts& first, Resizer resize) const {
  return Simulate(trace, {.prefill_workers = first.prefill,
                          .decode_workers = first.decode,
                          .page_size = page_size,
                          .pool_tokens = kPoolTokens,
                          .resize = std::move(resize),
                          .resize_interval = sizing::kDefaultInterval,
                          .startup_seconds = startup_seconds});
}

Replayed Scenario::RunAutoscaled(
    const sizing::Counts& first,
    const std::function<void(double now, const sizing::Decision&)>& changed)
    const {
  sizing::Autoscaler autoscaler(
      {.targets = targets, .gpus = 48, .startup_seconds = startup_seconds});
  return Run(first, [&](double now, std::span<const sizing::Sample> workers,
                        const sizing::Counts& asked) {
    const auto decisions = autoscaler.Decide(now, workers, asked);
    for (const sizing::Role role : sizing::kRoles) {
      if (decisions[role].to != asked[role]) changed(now, decisions[role]);
    }
    return sizing::Counts{decisions.prefill.to, decisions.decode.to};
  });
}

}  // namespace baton::bench
