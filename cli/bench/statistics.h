// The figures that a run's records add up to. Pure.
#ifndef BATON_CLI_BENCH_STATISTICS_H_
#define BATON_CLI_BENCH_STATISTICS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/record.h"

namespace baton::bench {

// Of some durations, in milliseconds.
class Distribution {
 public:
  Distribution() = default;
  explicit Distribution(std::vector<double> seconds);

  size_t count() const { return count_; }
  // These are 0 if there is no sample.
  double mean() const { return mean_; }
  double max() const { return Percentile(100); }
  // From 0 to 100. Between two samples it interpolates, as NumPy does.
  double Percentile(int percent) const { return percentiles_[percent]; }

 private:
  size_t count_ = 0;
  double mean_ = 0;
  double percentiles_[101] = {};
};

// What a request must meet to count for goodput. 0 is no limit.
struct Limits {
  double ttft_ms = 2000;
  double tpot_ms = 100;
  double e2e_ms = 0;
};

bool WithinLimits(const Record& record, const Limits& limits);

struct ErrorCount {
  int count = 0;
  std::string example;  // The first one's message.
};

struct Summary {
  // Sent = completed + rejected + failed + unfinished.
  int sent = 0;
  int completed = 0;
  int rejected = 0;
  int failed = 0;
  int unfinished = 0;
  std::map<std::string, ErrorCount> errors;  // The failed ones, by kind.

  // Of completed requests.
  int good = 0;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  std::optional<double> cached_share;  // Of the prompts that have the figure.
  Distribution ttft, tpot, gap, e2e;

  // For each second of the run.
  double throughput = 0;
  double goodput = 0;
  double prompt_rate = 0;
  double output_rate = 0;

  int held_back = 0;  // By the concurrency cap.
  Distribution send_lag;
  bool fell_behind = false;

  // Whatever makes the figures mean less than they seem to.
  std::vector<std::string> warnings;
};

Summary Summarize(const Recording& recording, const Limits& limits);

}  // namespace baton::bench

#endif  // BATON_CLI_BENCH_STATISTICS_H_
