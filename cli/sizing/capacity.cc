#include "cli/sizing/capacity.h"

#include <algorithm>
#include <cmath>

namespace baton::sizing {
namespace {

// Of the 5% of requests that may be late, what prefill's queues may cause. The
// rest is for decode, and for prompts that are too long for the target.
constexpr double kLateInQueue = 0.02;
// Placement follows caches, so workers are never loaded quite alike.
constexpr double kMostBusy = 0.9;
// The 95th percentile of a batch, in standard deviations above its mean.
constexpr double kDeviations = 1.65;
constexpr double kLargestBatch = 1e6;

// Erlang's C formula.
double ChanceToWait(double work, int workers) {
  double blocked = 1;
  for (int i = 1; i <= workers; ++i)
    blocked = work * blocked / (i + work * blocked);
  return blocked / (1 - work / workers * (1 - blocked));
}

}  // namespace

bool PromptsKeepUp(const PromptLoad& load, int workers, double patience) {
  if (load.work <= 0) return true;
  if (load.work > kMostBusy * workers) return false;
  const double late =
      ChanceToWait(load.work, workers) *
      std::exp(-(workers - load.work) * patience / load.lumpiness);
  return late <= kLateInQueue;
}

std::optional<DecodeState> BusyDecodeState(const TokenLoad& load, int workers) {
  // By Little's law, the mean batch is this times the step that it takes.
  const double rate = load.tokens_per_second / workers;
  const auto grows = [&](double batch) {
    return rate * load.step_seconds(batch + 1) > batch;
  };
  double low = 0;
  double mean = 1;
  for (; grows(mean); mean *= 2) {
    if (mean > kLargestBatch) return std::nullopt;
    low = mean;
  }
  while (mean - low > 1e-3) {
    const double middle = (low + mean) / 2;
    (grows(middle) ? low : mean) = middle;
  }
  // A larger batch is slower and so grows further, which widens its swings.
  // Placement spreads them over the workers.
  const double feedback =
      rate * (load.step_seconds(mean + 2) - load.step_seconds(mean + 1));
  if (feedback >= 1) return std::nullopt;
  const double batch =
      1 + mean + kDeviations * std::sqrt(mean / (1 - feedback) / workers);
  return DecodeState{load.step_seconds(batch),
                     batch + load.importing / workers};
}

std::optional<int> FewestWorkers(const std::function<bool(int)>& enough) {
  int too_few = 0;
  int count = 1;
  for (; !enough(count); count = std::min(2 * count, kMostWorkers)) {
    if (count == kMostWorkers) return std::nullopt;
    too_few = count;
  }
  while (count - too_few > 1) {
    const int middle = (too_few + count) / 2;
    (enough(middle) ? count : too_few) = middle;
  }
  return count;
}

}  // namespace baton::sizing
