// How long a step of generating requests takes, by what it drafts and verifies.
#ifndef BATON_ENGINE_SPECULATION_STEP_COSTS_H_
#define BATON_ENGINE_SPECULATION_STEP_COSTS_H_

#include <cstdint>
#include <map>
#include <optional>

#include "kernels/drafts.h"

namespace baton {

struct StepLoad {
  int32_t requests = 0;    // That generate.
  int32_t other_rows = 0;  // Of prompts, beside them.
  kernels::DraftLimits drafts;

  int32_t rows() const { return requests + other_rows + drafts.budget; }
};

// Seconds by batch size. Not empty.
using CostCurve = std::map<int32_t, double>;

// On the line through its two nearest points.
double Interpolate(const CostCurve& curve, int32_t size);

// Starts from curves that were measured on short contexts, and corrects them
// from the steps that really run.
class StepCosts {
 public:
  // `verify` is of whole steps without drafts, and `draft` of one round of
  // them; each reaches the largest batch. If `padded`, a step without prompts
  // costs as the next size up.
  StepCosts(CostCurve verify, CostCurve draft, bool padded);

  const CostCurve& verify() const { return verify_; }

  double Seconds(const StepLoad& load) const;
  // Takes steps in the order in which they ran.
  void Observe(const StepLoad& load, double seconds);

 private:
  struct Observed {
    StepLoad load;
    double seconds;
  };

  double FromCurves(const StepLoad& load) const;
  void Compare(const Observed& before, const Observed& now);

  CostCurve verify_;
  CostCurve draft_;
  bool padded_;
  // What every choice costs alike: mostly attention over long contexts.
  double overhead_ = 0;
  std::optional<Observed> last_;
};

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_STEP_COSTS_H_
