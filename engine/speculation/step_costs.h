// How long a step takes, by what it drafts and verifies.
#ifndef BATON_ENGINE_SPECULATION_STEP_COSTS_H_
#define BATON_ENGINE_SPECULATION_STEP_COSTS_H_

#include <array>
#include <cstdint>
#include <map>

#include "kernels/drafts.h"

namespace baton {

struct StepLoad {
  int32_t requests = 0;    // That generate; at least one.
  int32_t other_rows = 0;  // Of prompts, beside them.
  kernels::DraftLimits drafts;
  // The positions that those requests, and those rows, attend to in all.
  int64_t context = 0;
  int64_t other_context = 0;

  int32_t rows() const { return requests + other_rows + drafts.budget; }
  StepLoad With(kernels::DraftLimits others) const {
    StepLoad load = *this;
    load.drafts = others;
    return load;
  }
};

// Seconds by batch size. Not empty.
using CostCurve = std::map<int32_t, double>;

// On the line through its two nearest points.
double Interpolate(const CostCurve& curve, int32_t size);

// Two curves that were measured on short contexts, plus a few terms for what
// they leave out. A Kalman filter fits those to the steps that really run, and
// lets what no step confirms fade back to the curves.
class StepCosts {
 public:
  struct Curves {
    // Of whole steps without drafts, and of one round of drafts. Each reaches
    // the largest batch.
    CostCurve verify;
    CostCurve draft;
    // A step without prompts costs as the next size up.
    bool padded = false;
    int32_t measured_rows = INT32_MAX;  // Beyond this, `verify` is a guess.
  };

  explicit StepCosts(Curves curves);

  const CostCurve& verify() const { return curves_.verify; }

  double Seconds(const StepLoad& load) const;
  void Observe(const StepLoad& load, double seconds);

 private:
  static constexpr int kTerms = 9;
  using Vector = std::array<double, kTerms>;

  struct Estimate {
    double seconds;
    Vector terms;
  };
  Estimate EstimateFor(const StepLoad& load) const;

  Curves curves_;
  Vector weights_ = {};
  std::array<Vector, kTerms> covariance_ = {};
  double noise_;  // The variance of a step's time, over its square.
};

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_STEP_COSTS_H_
