#include "engine/speculation/draft_budget.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

constexpr double kShareForTrials = 0.003;

// The choice with the least `cost`; at a tie, the one that drafts least. Every
// budget fills a batch size, or verifies all that is drafted.
template <typename Cost>
StepLoad Cheapest(StepLoad load, int32_t max_drafts, const CostCurve& sizes,
                  const Cost& cost) {
  StepLoad best = load;
  double least = cost(best);
  for (int32_t depth = 1; depth <= max_drafts; ++depth) {
    const int32_t all = load.requests * depth;
    load.drafts = {depth, 0};
    for (auto size = sizes.upper_bound(load.requests); load.drafts.budget < all;
         ++size) {
      load.drafts.budget = std::min(size->first - load.requests, all);
      if (const double next = cost(load); next < least) {
        least = next;
        best = load;
      }
    }
  }
  return best;
}

}  // namespace

DraftBudget::DraftBudget(int32_t max_drafts, std::optional<StepCosts> costs)
    : max_drafts_(max_drafts),
      costs_(std::move(costs)),
      acceptance_(max_drafts) {}

double DraftBudget::Tokens(const StepLoad& load) const {
  return load.requests +
         acceptance_.ExpectedAccepted(load.requests, load.drafts);
}

kernels::DraftLimits DraftBudget::Choose(const StepLoad& load) {
  const int32_t requests = load.requests;
  const auto all_to = [&](int32_t depth) {
    return kernels::DraftLimits{depth, requests * depth};
  };
  if (!costs_) return all_to(max_drafts_);
  if (!allowance_) {
    allowance_ = 0;
    return all_to(max_drafts_);
  }
  const StepCosts& costs = *costs_;
  const auto per_token = [&](const StepLoad& choice) {
    return costs.Seconds(choice) / Tokens(choice);
  };
  StepLoad best = Cheapest({.requests = requests, .context = load.context},
                           max_drafts_, costs.verify(), per_token);

  // Prompts make a step long whatever it drafts, so a token is priced at what
  // it costs without them.
  const auto loss = [&, price = per_token(best)](const StepLoad& choice) {
    return costs.Seconds(choice) - price * Tokens(choice);
  };
  if (load.other_rows > 0) {
    best = Cheapest(load, max_drafts_, costs.verify(), loss);
  }

  const int32_t depth = best.drafts.depth;
  StepLoad trial = load.With(all_to(std::min(depth + 1, max_drafts_)));
  if (depth > 0 && (try_less_ || trial.drafts == best.drafts)) {
    trial.drafts = {depth - 1,
                    std::min(best.drafts.budget, requests * (depth - 1))};
  }
  *allowance_ += kShareForTrials * costs.Seconds(best);
  if (*allowance_ < loss(trial) - loss(best)) return best.drafts;
  allowance_ = 0;
  try_less_ = !try_less_;
  return trial.drafts;
}

void DraftBudget::Observe(const StepLoad& load,
                          std::span<const kernels::Verdict> verdicts,
                          double seconds) {
  if (costs_) costs_->Observe(load, seconds);
  if (verdicts.empty()) return;
  if (costs_) acceptance_.Observe(load.drafts.depth, verdicts);
  stats_.latest = load;
  stats_.request_steps += std::ssize(verdicts);
  stats_.attempts +=
      std::min<int64_t>(std::ssize(verdicts), load.drafts.budget);
  for (const kernels::Verdict& verdict : verdicts) {
    for (int i = 0; i < verdict.verified; ++i) ++stats_.proposed[i];
    for (int i = 0; i < verdict.accepted; ++i) ++stats_.accepted[i];
  }
}

}  // namespace baton
