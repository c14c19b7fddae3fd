#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cli/bench/chart.h"
#include "cli/bench/report.h"

namespace baton::bench {
namespace {

constexpr int kCurvePoints = 300;

struct Latency {
  const char* title;
  const Distribution Summary::* times;
  const double Limits::* limit;  // May be null.

  double LimitIn(const Limits& limits) const {
    return limit != nullptr ? limits.*limit : 0;
  }
};

constexpr Latency kLatencies[] = {
    {"Time to first token (ms)", &Summary::ttft, &Limits::ttft_ms},
    {"Time per output token (ms)", &Summary::tpot, &Limits::tpot_ms},
    {"Gap between tokens (ms)", &Summary::gap, nullptr},
    {"End to end (ms)", &Summary::e2e, &Limits::e2e_ms}};

// How many of `times` have passed, over the run.
Series Cumulative(std::string name, std::vector<double> times,
                  double duration) {
  std::ranges::sort(times);
  Series series{.name = std::move(name)};
  for (int i = 0; i <= kCurvePoints; ++i) {
    const double now = duration * i / kCurvePoints;
    const auto count = std::ranges::upper_bound(times, now) - times.begin();
    series.points.push_back({now, static_cast<double>(count)});
  }
  return series;
}

std::vector<Chart> ChartsOfRun(const RunReport& run, const Limits& limits) {
  std::vector<double> arrived, completed, good;
  Series first_tokens{.line = false, .dots = true};
  for (const Record& record : run.recording.records) {
    arrived.push_back(record.arrival);
    if (!record.completed()) continue;
    completed.push_back(record.end);
    if (WithinLimits(record, limits)) good.push_back(record.end);
    first_tokens.points.push_back({record.arrival, 1000 * record.ttft()});
  }
  const double duration = run.recording.duration;
  std::vector<Chart> charts = {
      {"Requests so far",
       "Seconds",
       {Cumulative("arrived", std::move(arrived), duration),
        Cumulative("completed", std::move(completed), duration),
        Cumulative("within limits", std::move(good), duration)}},
      {"First token, by arrival (ms)",
       "Seconds",
       {std::move(first_tokens)},
       limits.ttft_ms}};
  for (const Latency& latency : kLatencies) {
    const Distribution& times = run.summary.*latency.times;
    Series curve;
    for (int percent = 0; percent <= 100 && times.count() > 0; ++percent) {
      curve.points.push_back({1.0 * percent, times.Percentile(percent)});
    }
    charts.push_back({latency.title,
                      "Percentile",
                      {std::move(curve)},
                      latency.LimitIn(limits)});
  }
  return charts;
}

std::vector<Chart> ChartsOfSweep(const Report& report) {
  std::vector<const RunReport*> runs;
  for (const RunReport& run : report.runs) runs.push_back(&run);
  std::ranges::sort(runs, {}, &RunReport::pace);
  const auto rate = [&runs](const char* name, double Summary::* figure) {
    Series series{.name = name, .dots = true};
    for (const RunReport* run : runs) {
      series.points.push_back({run->pace, run->summary.*figure});
    }
    return series;
  };
  const std::string x_label =
      report.trace.empty() ? "Offered requests a second" : "Speed-up";
  std::vector<Chart> charts = {
      {"Requests a second",
       x_label,
       {rate("completed", &Summary::throughput),
        rate("goodput", &Summary::goodput)}},
      {"Output tokens a second", x_label, {rate("", &Summary::output_rate)}}};
  for (const Latency& latency : kLatencies) {
    Chart chart{latency.title, x_label, {}, latency.LimitIn(report.limits)};
    for (const int percent : {50, 90, 99}) {
      Series series{.name = fmt::format("p{}", percent), .dots = true};
      for (const RunReport* run : runs) {
        const Distribution& times = run->summary.*latency.times;
        if (times.count() == 0) continue;
        series.points.push_back({run->pace, times.Percentile(percent)});
      }
      chart.series.push_back(std::move(series));
    }
    charts.push_back(std::move(chart));
  }
  return charts;
}

// A plot travels without its table, so it carries the caveats.
std::vector<std::string> Notes(const Report& report) {
  std::vector<std::string> notes = {
      fmt::format("{} at {}, seed {}. Limits: {}.",
                  report.trace.empty() ? "Poisson load" : report.trace,
                  report.url, report.seed, DescribeLimits(report.limits))};
  for (const RunReport& run : report.runs) {
    const Summary& summary = run.summary;
    if (report.runs.size() > 1 && summary.completed == run.recording.planned &&
        !summary.fell_behind) {
      continue;
    }
    notes.push_back(fmt::format(
        "{}: {} of {} completed, {} rejected, {} failed; goodput {:.2f} "
        "requests/s.{}{}",
        DescribePace(report, run.pace), summary.completed, summary.sent,
        summary.rejected, summary.failed, summary.goodput,
        summary.fell_behind ? " The client fell behind." : "",
        run.recording.interrupted ? " Interrupted." : ""));
  }
  return notes;
}

}  // namespace

std::string FormatPlot(const Report& report) {
  return DrawCharts(report.model, Notes(report),
                    report.runs.size() > 1
                        ? ChartsOfSweep(report)
                        : ChartsOfRun(report.runs.front(), report.limits));
}

}  // namespace baton::bench
