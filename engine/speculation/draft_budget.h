// Chooses how deep each step drafts and how many drafts it verifies.
#ifndef BATON_ENGINE_SPECULATION_DRAFT_BUDGET_H_
#define BATON_ENGINE_SPECULATION_DRAFT_BUDGET_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "engine/speculation/acceptance.h"
#include "engine/speculation/step_costs.h"

namespace baton {

struct SpeculationStats {
  // Entry i is for a request's draft number i + 1. Only verified drafts count.
  std::array<int64_t, kernels::kMaxDrafts> proposed = {};
  std::array<int64_t, kernels::kMaxDrafts> accepted = {};
  int64_t request_steps = 0;
  int64_t attempts = 0;  // Those of them with room to verify a draft.
  StepLoad latest;
};

// A dynamic budget gives the least time for each committed token. So that it
// notices when drafts get better or dearer, it also tries one draft more or one
// less, as often as 0.3% of the time pays for. Not thread-safe.
class DraftBudget {
 public:
  // Without `costs` it is fixed: every draft is made and verified.
  DraftBudget(int32_t max_drafts, std::optional<StepCosts> costs);

  // `load` has no drafts yet.
  kernels::DraftLimits Choose(const StepLoad& load);

  // Takes every step, in order, with the verdicts of those of its generating
  // requests that are still live.
  void Observe(const StepLoad& load, std::span<const kernels::Verdict> verdicts,
               double seconds);

  const SpeculationStats& stats() const { return stats_; }

 private:
  double Tokens(const StepLoad& load) const;

  const int32_t max_drafts_;
  std::optional<StepCosts> costs_;
  Acceptance acceptance_;
  // Seconds that a trial may lose. Empty until the first, which is at full
  // depth.
  std::optional<double> allowance_;
  bool try_less_ = false;
  SpeculationStats stats_;
};

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_DRAFT_BUDGET_H_
