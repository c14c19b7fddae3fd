#include "engine/speculation/step_costs.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace baton {
namespace {

constexpr double kOverheadRate = 0.2;
constexpr double kCurveRate = 0.2;
// Of a step's expected time. One that the host delayed must not count for more.
constexpr double kLargestError = 0.25;

}  // namespace

double Interpolate(const CostCurve& curve, int32_t size) {
  auto upper = curve.lower_bound(size);
  if (upper == curve.end()) --upper;
  if (upper == curve.begin()) return upper->second;
  const auto lower = std::prev(upper);
  const double slope =
      (upper->second - lower->second) / (upper->first - lower->first);
  return upper->second +
         (size - upper->first) *
             (size > upper->first ? std::max(slope, 0.0) : slope);
}

StepCosts::StepCosts(CostCurve verify, CostCurve draft, bool padded)
    : verify_(std::move(verify)), draft_(std::move(draft)), padded_(padded) {}

double StepCosts::FromCurves(const StepLoad& load) const {
  const auto cost = [](const CostCurve& curve, int32_t size, bool padded) {
    return padded ? curve.lower_bound(size)->second : Interpolate(curve, size);
  };
  return cost(verify_, load.rows(), padded_ && load.other_rows == 0) +
         load.drafts.depth * cost(draft_, load.requests, padded_);
}

double StepCosts::Seconds(const StepLoad& load) const {
  const double seconds = FromCurves(load);
  // The curves are high if something else ran while they were measured.
  return std::max(seconds + overhead_, seconds / 2);
}

void StepCosts::Observe(const StepLoad& load, double seconds) {
  if (load.other_rows > 0) {
    last_.reset();
    return;
  }
  const Observed now{load, seconds};
  if (last_ && last_->load.requests == load.requests) Compare(*last_, now);
  last_ = now;
  const double limit = kLargestError * Seconds(load);
  overhead_ +=
      kOverheadRate *
      std::clamp(seconds - FromCurves(load) - overhead_, -limit, limit);
}

// Neighbouring steps have the same contexts, so the overhead drops out of the
// difference between them, and only the curves can be wrong about it.
void StepCosts::Compare(const Observed& before, const Observed& now) {
  double& verify_before = verify_.lower_bound(before.load.rows())->second;
  double& verify_now = verify_.lower_bound(now.load.rows())->second;
  double& draft = draft_.lower_bound(now.load.requests)->second;
  const int32_t deeper = now.load.drafts.depth - before.load.drafts.depth;
  const int32_t weight =
      deeper * deeper + (&verify_before == &verify_now ? 0 : 2);
  if (weight == 0) return;
  const double limit = kLargestError * Seconds(now.load);
  const double error = now.seconds - before.seconds -
                       (FromCurves(now.load) - FromCurves(before.load));
  const double step = kCurveRate * std::clamp(error, -limit, limit) / weight;
  const auto nudge = [](double& cost, double by) {
    cost = std::max(cost + by, cost / 2);
  };
  nudge(verify_now, step);
  nudge(verify_before, -step);
  nudge(draft, deeper * step);
}

}  // namespace baton
