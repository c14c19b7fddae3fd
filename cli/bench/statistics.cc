#include "cli/bench/statistics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace baton::bench {
namespace {

// Past any of these, the client is part of what was measured.
constexpr double kSendLagP99Ms = 20;
constexpr double kStallSeconds = 0.1;
constexpr double kBusyShare = 0.9;

void CountOutcomes(const std::vector<Record>& records, Summary& summary) {
  summary.sent = std::ssize(records);
  for (const Record& record : records) {
    if (record.completed()) {
      ++summary.completed;
    } else if (record.outcome == kRejected) {
      ++summary.rejected;
    } else if (record.outcome == kUnfinished) {
      ++summary.unfinished;
    } else {
      ++summary.failed;
      ErrorCount& error = summary.errors[record.outcome];
      if (error.count++ == 0) error.example = record.message;
    }
  }
}

void MeasureCompleted(const std::vector<Record>& records, const Limits& limits,
                      Summary& summary) {
  std::vector<double> ttft, tpot, gaps, e2e;
  double cached = 0;
  double cacheable = 0;
  int without_usage = 0;
  int other_length = 0;
  for (const Record& record : records) {
    if (!record.completed()) continue;
    if (WithinLimits(record, limits)) ++summary.good;
    summary.prompt_tokens += record.prompt_tokens;
    summary.output_tokens += record.output_tokens;
    if (record.cached_tokens) {
      cached += *record.cached_tokens;
      cacheable += record.prompt_tokens;
    }
    if (!record.has_usage) {
      ++without_usage;
    } else if (record.output_tokens != record.asked_tokens) {
      ++other_length;
    }
    ttft.push_back(record.ttft());
    if (record.tpot()) tpot.push_back(*record.tpot());
    gaps.insert(gaps.end(), record.gaps.begin(), record.gaps.end());
    e2e.push_back(record.e2e());
  }
  if (cacheable > 0) summary.cached_share = cached / cacheable;
  summary.ttft = Distribution(std::move(ttft));
  summary.tpot = Distribution(std::move(tpot));
  summary.gap = Distribution(std::move(gaps));
  summary.e2e = Distribution(std::move(e2e));
  if (without_usage > 0) {
    summary.warnings.push_back(fmt::format(
        "{} of the replies had no usage, so their tokens were counted by chunk",
        without_usage));
  }
  if (other_length > 0) {
    summary.warnings.push_back(fmt::format(
        "{} of the replies were not of the length asked for; does the server "
        "honour ignore_eos?",
        other_length));
  }
}

void JudgeClient(const Recording& recording, Summary& summary) {
  std::vector<double> lags;
  double longest_hold = 0;
  for (const Record& record : recording.records) {
    lags.push_back(record.sent - record.admitted);
    if (record.admitted > record.arrival) ++summary.held_back;
    longest_hold = std::max(longest_hold, record.admitted - record.arrival);
  }
  summary.send_lag = Distribution(std::move(lags));
  // A run of a few milliseconds is all work.
  const double busy = recording.busy / std::max(recording.duration, 1.0);
  summary.fell_behind = summary.send_lag.Percentile(99) > kSendLagP99Ms ||
                        recording.longest_stall > kStallSeconds ||
                        busy > kBusyShare;
  if (summary.fell_behind) {
    summary.warnings.push_back(fmt::format(
        "the client fell behind, which adds to the latencies: it sent up to "
        "{:.0f} ms late, stalled for up to {:.0f} ms, and was {:.0f}% busy",
        summary.send_lag.max(), 1000 * recording.longest_stall, 100 * busy));
  }
  if (summary.held_back > 0) {
    summary.warnings.push_back(fmt::format(
        "--max-concurrency held back {} of the requests for up to {:.0f} ms, "
        "which their latencies include",
        summary.held_back, 1000 * longest_hold));
  }
}

}  // namespace

Distribution::Distribution(std::vector<double> seconds)
    : count_(seconds.size()) {
  if (seconds.empty()) return;
  std::sort(seconds.begin(), seconds.end());
  mean_ = 1000 * std::accumulate(seconds.begin(), seconds.end(), 0.0) / count_;
  for (int percent = 0; percent <= 100; ++percent) {
    const double rank = (count_ - 1) * (percent / 100.0);
    const auto below = static_cast<size_t>(rank);
    percentiles_[percent] =
        1000 * std::lerp(seconds[below],
                         seconds[std::min(below + 1, count_ - 1)],
                         rank - below);
  }
}

bool WithinLimits(const Record& record, const Limits& limits) {
  const auto meets = [](double seconds, double limit_ms) {
    return limit_ms == 0 || 1000 * seconds <= limit_ms;
  };
  return record.completed() && meets(record.ttft(), limits.ttft_ms) &&
         meets(record.tpot().value_or(0), limits.tpot_ms) &&
         meets(record.e2e(), limits.e2e_ms);
}

Summary Summarize(const Recording& recording, const Limits& limits) {
  Summary summary;
  CountOutcomes(recording.records, summary);
  MeasureCompleted(recording.records, limits, summary);
  JudgeClient(recording, summary);
  if (recording.duration > 0) {
    summary.throughput = summary.completed / recording.duration;
    summary.goodput = summary.good / recording.duration;
    summary.prompt_rate = summary.prompt_tokens / recording.duration;
    summary.output_rate = summary.output_tokens / recording.duration;
  }
  if (recording.interrupted) {
    summary.warnings.push_back(fmt::format(
        "interrupted with {} of {} requests sent; the figures leave out the {} "
        "still open, which tend to be the slowest",
        summary.sent, recording.planned, summary.unfinished));
  }
  return summary;
}

}  // namespace baton::bench
