// Checks `baton autoscale` and `baton plan` in simulated time.
// docs/autoscaling.md has the method.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "bench/hindsight.h"
#include "bench/sweep.h"
#include "common/flags.h"
#include "common/status.h"

namespace baton::bench {
namespace {

using sizing::Counts;

struct SweepOptions {
  std::string trace;
  std::vector<std::string> speeds;
  bool reverse = false;
  Counts first;  // 0 leaves it to the search.
  int runs = 80;
  double startup_seconds = 60;
  sizing::Targets targets = {.first_token = 5, .between_tokens = 0.03};
};

void PrintRow(const char* name, const Scenario& scenario,
              const Replayed& outcome) {
  const auto share = [&](auto is_late) {
    return 100.0 *
           static_cast<double>(
               std::ranges::count_if(outcome.latencies, is_late)) /
           static_cast<double>(outcome.latencies.size());
  };
  fmt::print(
      "| {} | {:.2f}% | {:.2f}% / {:.2f}% | {:.3f} | {:.3f} + {:.3f} | {:.0f}% "
      "| {:.0f}% |\n",
      name, 100 * scenario.ShareOnTime(outcome),
      share([&](const Latency& latency) {
        return latency.first_token > scenario.targets.first_token;
      }),
      share([&](const Latency& latency) {
        return latency.per_token > scenario.targets.between_tokens;
      }),
      GpuHours(outcome), outcome.gpu_seconds.prefill / 3600,
      outcome.gpu_seconds.decode / 3600,
      100 * outcome.busy_seconds.prefill / outcome.gpu_seconds.prefill,
      100 * outcome.reuse);
  std::fflush(stdout);
}

std::string LateByMinute(const Scenario& scenario, const Replayed& outcome) {
  std::vector<int> late(static_cast<size_t>(outcome.seconds / 60) + 1);
  for (const Latency& latency : outcome.latencies) {
    if (!scenario.IsOnTime(latency))
      ++late[static_cast<size_t>(latency.arrived_at / 60)];
  }
  return fmt::format("{}", fmt::join(late, " "));
}

// What an operator would start with: the plan for the mean lengths.
absl::StatusOr<Counts> Planned(const std::vector<TraceRequest>& trace,
                               double speed, const sizing::Targets& targets) {
  int64_t input = 0;
  int64_t output = 0;
  for (const TraceRequest& request : trace) {
    input += request.input_length;
    output += request.output_length;
  }
  const int64_t count = std::ssize(trace);
  const double seconds =
      (trace.back().timestamp_ms - trace.front().timestamp_ms) / 1000;
  if (seconds < 60) return InvalidArgument("the trace is under a minute long");
  BATON_ASSIGN_OR_RETURN(
      const sizing::Recommendation plan,
      Recommend(
          SimulatedWorker(),
          {speed * static_cast<double>(count) / seconds,
           static_cast<int>(input / count), static_cast<int>(output / count)},
          targets));
  return plan.split;
}

absl::Status RunSweep(const SweepOptions& options) {
  std::vector<double> speeds;
  for (const std::string& speed : options.speeds)
    speeds.push_back(std::strtod(speed.c_str(), nullptr));
  if (speeds.empty()) speeds = {1, 4, 1};
  if (speeds.size() < 2 || !std::ranges::all_of(speeds, [](double speed) {
        return speed >= 0.01 && speed <= 100;
      })) {
    return InvalidArgument("--speeds needs two or more, from 0.01 to 100");
  }
  BATON_ASSIGN_OR_RETURN(std::vector<TraceRequest> trace,
                         ReadTrace(options.trace));
  if (options.reverse) {
    std::ranges::reverse(trace);
    for (TraceRequest& request : trace) request.timestamp_ms *= -1;
  }
  int too_long = 0;
  for (const TraceRequest& request : trace) {
    if (request.input_length + request.output_length > kPoolTokens / 2)
      return InvalidArgument("line {} is too long to simulate", request.line);
    if (sizing::ReferenceCosts().Prompt(request.input_length, kChunkTokens) >
        options.targets.first_token) {
      ++too_long;
    }
  }
  BATON_ASSIGN_OR_RETURN(Counts first,
                         Planned(trace, speeds[0], options.targets));
  const Scenario scenario{.trace = Swept(trace, speeds),
                          .targets = options.targets,
                          .startup_seconds = options.startup_seconds};
  fmt::print(
      "SIMULATED: {} requests over {:.0f} s. Uncached, {:.2f}% of prompts take "
      "longer than --ttft alone\n\n",
      trace.size(), scenario.trace.back().timestamp_ms / 1000,
      100.0 * too_long / static_cast<double>(trace.size()));

  std::optional<Hindsight> best;
  if (options.runs > 0) {
    best = SearchHindsight(scenario, options.runs);
    if (!best) return NotFound("no schedule met the targets");
    first = {best->schedule.prefill[0], best->schedule.decode[0]};
    fmt::print("In hindsight, for each {} s:\nprefill {}\ndecode  {}\n\n",
               kSlotSeconds, fmt::join(best->schedule.prefill, " "),
               fmt::join(best->schedule.decode, " "));
  }
  for (const sizing::Role role : sizing::kRoles) {
    if (options.first[role] > 0) first[role] = options.first[role];
  }
  fmt::print("Autoscaled, from {} + {} workers:\n", first.prefill,
             first.decode);
  const Replayed scaled = scenario.RunAutoscaled(
      first, [](double now, const sizing::Decision& decision) {
        fmt::print("{:5.0f} s  {} {} -> {}: {}\n", now, NameOf(decision.role),
                   decision.from, decision.to, decision.reason);
      });
  fmt::print("Late requests by minute: {}\n", LateByMinute(scenario, scaled));
  fmt::print(
      "\n| Fleet | On time | Late: first / later tokens | GPU-hours | Prefill "
      "+ decode | Prefill busy | Reuse |\n|---|---|---|---|---|---|---|\n");
  PrintRow("Autoscaled", scenario, scaled);
  if (best) {
    PrintRow("Hindsight", scenario, best->outcome);
    fmt::print("\nThe autoscaler took {:.3f} times the GPU-hours\n",
               GpuHours(scaled) / GpuHours(best->outcome));
  }
  return absl::OkStatus();
}

// Each recommendation, beside the fewest that the simulation finds enough.
absl::Status CheckPlans() {
  const std::pair<sizing::Workload, sizing::Targets> cases[] = {
      {{20, 8192, 256}, {1, 0.02}},  {{40, 2048, 256}, {0.3, 0.01}},
      {{4, 32768, 256}, {3, 0.02}},  {{100, 512, 256}, {0.2, 0.01}},
      {{20, 4096, 1024}, {1, 0.05}}, {{10, 1024, 128}, {1, 0.03}},
      {{30, 16384, 64}, {1, 0.012}}};
  fmt::print(
      "SIMULATED\n\n| Rate, in, out | Targets, s | Split: plan | On time | "
      "Fewest | Combined: plan | On time | Fewest "
      "|\n|---|---|---|---|---|---|---|---|\n");
  for (const auto& [workload, targets] : cases) {
    BATON_ASSIGN_OR_RETURN(const sizing::Recommendation plan,
                           Recommend(SimulatedWorker(), workload, targets));
    const int count = std::max(2000, static_cast<int>(60 * workload.rate));
    const Scenario scenario{.trace = RandomRequests(workload, count, 1),
                            .targets = targets,
                            .page_size = 128};
    const auto on_time = [&](const Counts& counts) {
      return scenario.ShareOnTime(scenario.Run(counts));
    };
    const auto fewest = [&](Counts counts, sizing::Role role) {
      while (--counts[role] > 0 && on_time(counts) >= kWantedShare) {
      }
      return counts[role] + 1;
    };
    const Counts combined = {0, plan.combined.value()};
    fmt::print(
        "| {}, {}, {} | {}, {} | {} + {} | {:.1f}% | {} + {} | {} | {:.1f}% | "
        "{} |\n",
        workload.rate, workload.input_tokens, workload.output_tokens,
        targets.first_token, targets.between_tokens, plan.split.prefill,
        plan.split.decode, 100 * on_time(plan.split),
        fewest(plan.split, sizing::kPrefill),
        fewest(plan.split, sizing::kDecode), combined.decode,
        100 * on_time(combined), fewest(combined, sizing::kDecode));
    std::fflush(stdout);
  }
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  // Debian's abseil looks for deadlocks at every lock, and this has one thread.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  SweepOptions options;
  Flags flags("sizing_bench", "Checks the sizing of fleets in simulated time");
  Flags sweep = flags.Subcommand(
      "autoscale",
      "Compare the autoscaler with the best schedule in hindsight");
  flags.Subcommand("plan", "Check what `baton plan` recommends");
  sweep.AddRequired("trace", options.trace, "Requests in Mooncake's format");
  sweep.AddList("--speeds", options.speeds,
                "What the trace's speed passes through [1,4,1]");
  sweep.AddSwitch("--reverse", options.reverse, "Play the trace backwards");
  sweep.Add("--runs", options.runs, 0, 100'000,
            "Simulations to spend on the search; 0 leaves it out");
  for (const sizing::Role role : sizing::kRoles) {
    sweep.Add(fmt::format("--{}", NameOf(role)), options.first[role], 1, 24,
              "Workers that the autoscaler starts from [the schedule's, or "
              "else the plan's]");
  }
  sweep.Add("--startup-time", options.startup_seconds, 5, 3600,
            "Seconds until a new worker serves");
  sweep.Add("--ttft", options.targets.first_token, 0.001, 3600,
            "Seconds to the first token");
  sweep.Add("--itl", options.targets.between_tokens, 0.001, 3600,
            "A request's mean seconds between tokens");
  if (const std::optional<int> code = flags.Parse(argc, argv)) return *code;
  const absl::Status result = sweep.chosen() ? RunSweep(options) : CheckPlans();
  if (!result.ok()) fmt::print(stderr, "{}\n", MessageOf(result));
  return result.ok() ? 0 : 1;
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) try {
  return baton::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
