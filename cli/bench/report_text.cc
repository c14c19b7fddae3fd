#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "cli/bench/report.h"
#include "cli/terminal.h"

namespace baton::bench {
namespace {

using Rows = std::vector<std::vector<std::string>>;

// With three or more digits that matter.
std::string Figure(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0);
}

std::string Percentile(const Distribution& distribution, int percent) {
  return distribution.count() > 0 ? Figure(distribution.Percentile(percent))
                                  : "-";
}

std::string Percent(double share) {
  return fmt::format("{:.1f}%", 100 * share);
}

std::string GoodShare(const Summary& summary) {
  const int ended = summary.sent - summary.unfinished;
  return ended > 0 ? Percent(1.0 * summary.good / ended) : "-";
}

std::string Totals(const Report& report, const RunReport& run) {
  const Summary& summary = run.summary;
  return cli::FormatTable(
      {{"Requests",
        fmt::format("{} sent in {} s, at most {} at once: {} completed, {} "
                    "rejected (429), {} failed",
                    summary.sent, Figure(run.recording.duration),
                    run.recording.peak_concurrency, summary.completed,
                    summary.rejected, summary.failed)},
       {"Throughput",
        fmt::format("{} requests/s, {} output tokens/s, {} prompt tokens/s",
                    Figure(summary.throughput), Figure(summary.output_rate),
                    Figure(summary.prompt_rate))},
       {"Goodput", fmt::format("{} requests/s; {} met the limits ({})",
                               Figure(summary.goodput), GoodShare(summary),
                               DescribeLimits(report.limits))},
       {"Cached", summary.cached_share
                      ? Percent(*summary.cached_share) + " of prompt tokens"
                      : "not reported"}});
}

std::string Latencies(const Summary& summary) {
  Rows rows = {{"MILLISECONDS", "MEAN", "P50", "P90", "P95", "P99", "MAX"}};
  for (const auto& [name, times] :
       {std::pair{"Time to first token", &summary.ttft},
        std::pair{"Time per output token", &summary.tpot},
        std::pair{"Gap between tokens", &summary.gap},
        std::pair{"End to end", &summary.e2e}}) {
    rows.push_back({name, times->count() > 0 ? Figure(times->mean()) : "-"});
    for (const int percent : {50, 90, 95, 99, 100}) {
      rows.back().push_back(Percentile(*times, percent));
    }
  }
  return cli::FormatTable(rows);
}

std::string Problems(const Summary& summary) {
  std::string text;
  if (!summary.errors.empty()) {
    Rows rows = {{"ERROR", "COUNT", "FIRST MESSAGE"}};
    for (const auto& [kind, error] : summary.errors) {
      rows.push_back({kind, std::to_string(error.count), error.example});
    }
    text += "\n" + cli::FormatTable(rows);
  }
  if (!summary.warnings.empty()) text += '\n';
  for (const std::string& warning : summary.warnings) {
    text += fmt::format("Warning: {}\n", warning);
  }
  return text;
}

std::string Sweep(const Report& report) {
  Rows rows = {{report.trace.empty() ? "RATE" : "SPEED-UP", "REQUESTS/S",
                "GOODPUT", "MET", "TOKENS/S", "TTFT P50", "TTFT P99",
                "TPOT P50", "TPOT P99", "429", "FAILED"}};
  for (const RunReport& run : report.runs) {
    const Summary& summary = run.summary;
    rows.push_back({fmt::format("{:g}", run.pace), Figure(summary.throughput),
                    Figure(summary.goodput), GoodShare(summary),
                    Figure(summary.output_rate), Percentile(summary.ttft, 50),
                    Percentile(summary.ttft, 99), Percentile(summary.tpot, 50),
                    Percentile(summary.tpot, 99),
                    std::to_string(summary.rejected),
                    std::to_string(summary.failed)});
  }
  return cli::FormatTable(rows);
}

}  // namespace

std::string DescribePace(const Report& report, double pace) {
  if (std::isinf(pace)) return "all at once";
  return fmt::format("{:g}{}", pace,
                     report.trace.empty() ? " requests/s" : "x speed");
}

std::string DescribeLimits(const Limits& limits) {
  std::string text;
  for (const auto& [name, limit] : {std::pair{"first token", limits.ttft_ms},
                                    std::pair{"per token", limits.tpot_ms},
                                    std::pair{"end to end", limits.e2e_ms}}) {
    if (limit == 0) continue;
    text += fmt::format("{}{} <= {} ms", text.empty() ? "" : ", ", name, limit);
  }
  return text.empty() ? "none" : text;
}

std::string FormatText(const Report& report) {
  std::string text = cli::OneLine(fmt::format("{} at {}, seed {}", report.model,
                                              report.url, report.seed)) +
                     '\n';
  const std::string load =
      report.trace.empty() ? "Poisson load" : cli::OneLine(report.trace);
  for (const RunReport& run : report.runs) {
    text += fmt::format("\n{}, {}\n{}\n{}{}", load,
                        DescribePace(report, run.pace), Totals(report, run),
                        Latencies(run.summary), Problems(run.summary));
  }
  if (report.runs.size() > 1) text += '\n' + Sweep(report);
  return text;
}

}  // namespace baton::bench
