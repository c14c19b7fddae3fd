// Replays a trace through the real placement, scheduling and page code in
// simulated time, and times placement itself. docs/routing.md has the method.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "bench/simulated_fleet.h"
#include "common/status.h"
#include "router/placer.h"

namespace baton::bench {
namespace {

constexpr int kPrefillWorkers = 8;
constexpr int kDecodeWorkers = 4;
constexpr double kWantedBusy = 0.7;
constexpr double kFirstTokenLimit = 2;
constexpr double kTokenLimit = 0.03;

double Percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share *
                                    static_cast<double>(values.size() - 1))];
}

double Mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) /
         static_cast<double>(values.size());
}

void PrintRow(const char* name, const Replayed& outcome) {
  std::vector<double> first;
  std::vector<double> each;
  int good = 0;
  for (const Latency& latency : outcome.latencies) {
    first.push_back(latency.first_token);
    each.push_back(latency.per_token);
    good += latency.first_token <= kFirstTokenLimit &&
                    latency.per_token <= kTokenLimit
                ? 1
                : 0;
  }
  fmt::print(
      "| {} | {:.1f}% | {:.0f}% | {:.2f} | {:.2f} / {:.1f} | {:.0f} / {:.0f} | "
      "{:.2f} |\n",
      name, 100 * outcome.reuse, 100 * Mean(outcome.busy),
      std::ranges::max(outcome.busy) / Mean(outcome.busy),
      Percentile(first, 0.5), Percentile(first, 0.99),
      1000 * Percentile(each, 0.5), 1000 * Percentile(each, 0.99),
      good / outcome.seconds);
  std::fflush(stdout);
}

void Replay(const std::vector<TraceRequest>& trace) {
  Deployment split{kPrefillWorkers, kDecodeWorkers, /*speed_up=*/4};
  // The work hardly depends on the speed, so one correction is enough.
  split.speed_up *= kWantedBusy / Mean(Simulate(trace, split).busy);
  const Replayed outcome = Simulate(trace, split);
  fmt::print(
      "SIMULATED: {} requests, sped up {:.2f} times to {:.2f} a second\n\n"
      "| Placement | Reuse | Busy | Busiest / mean | First token, s: p50 / p99 "
      "| "
      "Each later one, ms | Goodput, a second "
      "|\n|---|---|---|---|---|---|---|\n",
      trace.size(), split.speed_up,
      static_cast<double>(trace.size()) / outcome.seconds);
  PrintRow("Baton's, 8 + 4", outcome);
  split.round_robin = true;
  PrintRow("Round-robin, 8 + 4", Simulate(trace, split));
  PrintRow(
      "Baton's, 12 combined",
      Simulate(trace, {0, kPrefillWorkers + kDecodeWorkers, split.speed_up}));
}

// Half of each role, all linked. Every request stays in its workers' caches,
// and four for each worker are in flight.
double SecondsToPlace(const std::vector<TraceRequest>& trace, int workers) {
  std::vector<bool> is_prefill(workers);
  std::fill_n(is_prefill.begin(), workers / 2, true);
  router::Placer placer = LinkedPlacer(is_prefill);
  std::vector<router::Placement> placements;
  std::chrono::duration<double> taken{};
  for (const TraceRequest& request : trace) {
    const router::Demand demand = DemandOf(PromptTokens(request), request);
    const auto start = std::chrono::steady_clock::now();
    placements.push_back(placer.Assign(demand).value());
    taken += std::chrono::steady_clock::now() - start;

    const int64_t ended = std::ssize(placements) - int64_t{4} * workers;
    if (ended < 0) continue;
    const router::Placement& done = placements[ended];
    v1::CacheEvents events;
    events.mutable_added()->Add(done.pages->ids.begin(), done.pages->ids.end());
    placer.OnCache(done.computer, events);
    placer.OnCache(done.decode, events);
    placer.OnPromptDone(done);
    placer.OnEnd(done);
  }
  return taken.count() / static_cast<double>(trace.size());
}

int Main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "Usage: routing_bench MOONCAKE-TRACE.jsonl\n");
    return 2;
  }
  const auto trace = ReadTrace(argv[1]);
  if (!trace.ok()) {
    fmt::print(stderr, "{}\n", MessageOf(trace.status()));
    return 1;
  }
  Replay(*trace);
  const double few = SecondsToPlace(*trace, 10);
  const double many = SecondsToPlace(*trace, 1000);
  fmt::print(
      "\nPlacing a request takes {:.1f} us among 10 workers and {:.1f} us "
      "among "
      "1,000: {:.1f} times as long\n",
      1e6 * few, 1e6 * many, many / few);
  return 0;
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) try {
  return baton::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
