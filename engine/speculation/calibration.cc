#include "engine/speculation/calibration.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <ranges>

#include "common/status.h"
#include "engine/step_limits.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr int32_t kStepsPerSize = 3;
constexpr int32_t kAlwaysMeasured = 4;  // Rows.
constexpr std::chrono::minutes kStepTimeout(10);

// Requests differ in their tokens, so that a mixture's experts are spread as in
// service.
Step FirstStep(const Plan& plan, int32_t requests) {
  Step step;
  const int64_t reach = std::min<int64_t>(
      int64_t{kStepsPerSize} * (1 + plan.draft.tokens), plan.SlotsPerRequest());
  for (int32_t seat = 0; seat < requests; ++seat) {
    const auto token =
        static_cast<int32_t>(kernels::Mix64(seat) % plan.config.vocab_size);
    step.entries.push_back(
        {.seat = seat,
         .rows = 1,
         .reach = static_cast<int32_t>(reach),
         .tokens = {token},
         .new_pages = std::vector<int32_t>(plan.layout.PagesFor(reach), 0),
         .sampling = kernels::SampleParams{},
         .end = plan.max_context});
  }
  return step;
}

// The quickest of a few steps, each queued behind another as in service.
absl::StatusOr<double> Time(const Plan& plan, StepRunner& runner,
                            const StepLoad& load) {
  Step step = FirstStep(plan, load.requests);
  runner.Launch(step);
  step.drafts = load.drafts;
  for (StepEntry& entry : step.entries) {
    entry.tokens.clear();
    entry.new_pages.clear();
    entry.drafts = load.drafts.depth > 0;
  }
  double least = std::numeric_limits<double>::max();
  for (int32_t finished = 0; finished < kStepsPerSize; ++finished) {
    if (finished + 1 < kStepsPerSize) runner.Launch(step);
    const auto collected = runner.Collect(kStepTimeout);
    BATON_RETURN_IF_ERROR(collected.status());
    const std::optional<StepRunner::Progress>& progress = *collected;
    if (!progress || !progress->result)
      return DeadlineExceeded("a step is stuck");
    if (finished > 0) least = std::min(least, progress->result->seconds);
  }
  return least;
}

// Gives `curve` every size. A larger batch is never quicker, so whatever looks
// so shows that the smaller was disturbed.
CostCurve Complete(CostCurve curve, int32_t most) {
  double least = std::numeric_limits<double>::max();
  for (double& seconds : curve | std::views::values | std::views::reverse) {
    seconds = least = std::min(least, seconds);
  }
  CostCurve whole;
  for (const int32_t size : GraphSizes(most))
    whole[size] = Interpolate(curve, size);
  return whole;
}

}  // namespace

absl::StatusOr<StepCosts> MeasureStepCosts(const Plan& plan, StepRunner& runner,
                                           bool with_graphs,
                                           group::Group* group) {
  const Clock::time_point deadline =
      Clock::now() + milliseconds(with_graphs ? 2000 : 200);
  const int32_t depth = plan.draft.tokens;
  CostCurve verify;
  CostCurve draft;
  for (const int32_t rows : GraphSizes(MaxSamples(plan))) {
    // No clock but this may decide anything: the ranks must run the same steps.
    const bool in_time = rows <= kAlwaysMeasured || Clock::now() <= deadline;
    BATON_ASSIGN_OR_RETURN(const int64_t all_in_time,
                           LeastOfAll(group, in_time ? 1 : 0));
    if (all_in_time == 0) break;
    const int32_t requests = std::min(rows, plan.max_running);
    if (!draft.contains(requests)) {
      BATON_ASSIGN_OR_RETURN(const double plain,
                             Time(plan, runner, {requests}));
      BATON_ASSIGN_OR_RETURN(
          const double drafting,
          Time(plan, runner, {.requests = requests, .drafts = {depth, 0}}));
      draft[requests] = std::max(drafting - plain, 0.0) / depth;
      if (rows == requests) {
        verify[rows] = plain;
        continue;
      }
    }
    const kernels::DraftLimits drafts{(rows - 1) / requests, rows - requests};
    BATON_ASSIGN_OR_RETURN(
        const double seconds,
        Time(plan, runner, {.requests = requests, .drafts = drafts}));
    verify[rows] = std::max(seconds - drafts.depth * draft[requests],
                            seconds / (1 + depth));
  }
  return StepCosts({.verify = Complete(verify, MaxSamples(plan)),
                    .draft = Complete(draft, plan.max_running),
                    .padded = with_graphs,
                    .measured_rows = verify.rbegin()->first});
}

}  // namespace baton
