// What `baton bench` reports, and its three forms. Pure.
#ifndef BATON_CLI_BENCH_REPORT_H_
#define BATON_CLI_BENCH_REPORT_H_

#include <string>
#include <vector>

#include "cli/bench/load.h"
#include "cli/bench/record.h"
#include "cli/bench/statistics.h"

namespace baton::bench {

struct RunReport {
  double pace = 0;  // Requests a second, or a trace's speed-up.
  Recording recording;
  Summary summary;
};

struct Report {
  std::string url;
  std::string model;
  std::string api;
  int seed = 0;
  std::string trace;       // The file, or empty for a Poisson load.
  PoissonOptions poisson;  // Without a trace.
  int max_concurrency = 0;
  Limits limits;
  std::vector<RunReport> runs;  // At least one.
};

// Such as "4 requests/s" or "2x speed".
std::string DescribePace(const Report& report, double pace);
// Such as "first token <= 2000 ms, per token <= 100 ms".
std::string DescribeLimits(const Limits& limits);

std::string FormatText(const Report& report);
std::string FormatJson(const Report& report, bool with_records);
// A self-contained SVG: one run's distributions, or a sweep's curves.
std::string FormatPlot(const Report& report);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_REPORT_H_
