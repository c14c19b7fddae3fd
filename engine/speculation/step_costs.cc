#include "engine/speculation/step_costs.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

namespace baton {
namespace {

// Roughly the positions whose cache takes as long to read as the weights.
constexpr double kPositionsPerStep = 1e5;
constexpr double kFadingPerStep = 1e-3;
constexpr double kLeastNoise = 0.01 * 0.01;
constexpr double kNoiseRate = 0.05;
// In standard deviations. A step that the host delayed counts for no more.
constexpr double kLargestSurprise = 3;

template <typename Vector>
double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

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

// Until steps show otherwise they are taken to be noisy, since the first ones
// run beside much else that is starting.
StepCosts::StepCosts(Curves curves)
    : curves_(std::move(curves)), noise_(100 * kLeastNoise) {
  for (int i = 0; i < kTerms; ++i) covariance_[i][i] = 1;
}

StepCosts::Estimate StepCosts::EstimateFor(const StepLoad& load) const {
  const auto cost = [](const CostCurve& curve, int32_t size, bool padded) {
    return padded ? curve.lower_bound(size)->second : Interpolate(curve, size);
  };
  const auto [depth, budget] = load.drafts;
  const double verify =
      cost(curves_.verify, load.rows(), curves_.padded && load.other_rows == 0);
  const double draft =
      depth * cost(curves_.draft, load.requests, curves_.padded);
  const double step = curves_.verify.begin()->second;
  const double reading =
      step * static_cast<double>(load.context) / kPositionsPerStep;
  // Each is scaled to the seconds by which the curves might plausibly be off.
  const Vector terms = {
      0.3 * step,
      0.3 * verify,
      0.5 * draft + 0.01 * step * depth,
      step * (load.requests + budget) /
          1024,  // The curves are of greedy sampling.
      step * std::max(0, load.rows() - curves_.measured_rows) / 16,
      3 * reading,                       // Attention reads each context,
      0.1 * reading * depth,             // again for each round of drafts,
      reading * budget / load.requests,  // and may pay for each row.
      0.05 * step * static_cast<double>(load.other_context) /
          kPositionsPerStep};
  return {std::max(verify + draft + Dot(weights_, terms), (verify + draft) / 8),
          terms};
}

double StepCosts::Seconds(const StepLoad& load) const {
  return EstimateFor(load).seconds;
}

void StepCosts::Observe(const StepLoad& load, double seconds) {
  for (int i = 0; i < kTerms; ++i) {
    weights_[i] *= 1 - kFadingPerStep / 2;
    for (double& entry : covariance_[i]) entry *= 1 - kFadingPerStep;
    covariance_[i][i] += kFadingPerStep;
  }
  const auto [expected, terms] = EstimateFor(load);
  Vector gain;
  for (int i = 0; i < kTerms; ++i) gain[i] = Dot(covariance_[i], terms);
  const double of_noise = noise_ * expected * expected;
  const double variance = Dot(gain, terms) + of_noise;
  const double limit = kLargestSurprise * std::sqrt(variance);
  const double error = std::clamp(seconds - expected, -limit, limit);
  for (int i = 0; i < kTerms; ++i) {
    weights_[i] += gain[i] * error / variance;
    for (int j = 0; j < kTerms; ++j)
      covariance_[i][j] -= gain[i] * gain[j] / variance;
  }
  noise_ =
      std::clamp(noise_ * (1 + kNoiseRate * (error * error / variance - 1)),
                 kLeastNoise, 1.0);
}

}  // namespace baton
