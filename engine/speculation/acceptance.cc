#include "engine/speculation/acceptance.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

constexpr double kHopedRate = 0.8;
constexpr double kHopedVerdicts = 3;
// Counts fade over this many verdicts, or steps, whichever takes longer.
constexpr double kMemoryVerdicts = 256;
constexpr double kMemorySteps = 10;
// However stale, a depth keeps the weight of this many verdicts.
constexpr double kLeastMemory = 8;
// The weight, in verdicts, of a depth's general accuracy in each of its bins.
constexpr double kPriorWeight = 2;

}  // namespace

Acceptance::Acceptance(int32_t max_drafts) : depths_(max_drafts) {
  double survival = 1;
  for (Depth& depth : depths_) {
    survival *= kHopedRate;
    depth.requests = kHopedVerdicts;
    depth.bins[0] = {.offered = kHopedVerdicts,
                     .verified = kHopedVerdicts,
                     .accepted = kHopedVerdicts * survival};
    Estimate(depth);
  }
}

double Acceptance::ExpectedAccepted(int32_t requests,
                                    kernels::DraftLimits drafts) const {
  double left = drafts.budget;
  double accepted = 0;
  for (int bin = 0; bin < kBins && left > 0; ++bin) {
    for (const Depth& depth : std::span(depths_).first(drafts.depth)) {
      const double rows =
          std::min(left, requests * depth.bins[bin].offered / depth.requests);
      accepted += rows * depth.bins[bin].survival;
      left -= rows;
    }
  }
  return accepted;
}

void Acceptance::Observe(int32_t depth,
                         std::span<const kernels::Verdict> verdicts) {
  const double fading =
      1 - std::min(static_cast<double>(verdicts.size()) / kMemoryVerdicts,
                   1 / kMemorySteps);
  for (int32_t i = 0; i < std::ssize(depths_); ++i) {
    depths_[i].fading *= fading;
    if (i < depth) Learn(depths_[i], i, verdicts);
  }
}

void Acceptance::Learn(Depth& depth, int32_t index,
                       std::span<const kernels::Verdict> verdicts) {
  const auto any = [&](uint8_t kernels::Verdict::* count) {
    return std::ranges::any_of(verdicts, [&](const kernels::Verdict& verdict) {
      return verdict.*count > index;
    });
  };
  // Old verdicts must not fade with none to take their place.
  if (any(&kernels::Verdict::offered) && !any(&kernels::Verdict::verified))
    return;

  const double kept =
      std::max(depth.fading, std::min(1.0, kLeastMemory / depth.requests));
  depth.fading = 1;
  depth.requests = depth.requests * kept + static_cast<double>(verdicts.size());
  for (Bin& bin : depth.bins) {
    bin = {bin.offered * kept, bin.verified * kept, bin.accepted * kept};
  }
  for (const kernels::Verdict& verdict : verdicts) {
    if (verdict.offered <= index) continue;
    const double confidence =
        std::exp(-verdict.surprises[index] / kernels::kSurprisesPerNat);
    Bin& bin = depth.bins[static_cast<int>((1 - confidence) * kBins)];
    bin.offered += 1;
    bin.verified += verdict.verified > index ? 1 : 0;
    bin.accepted += verdict.accepted > index ? 1 : 0;
  }
  Estimate(depth);
}

// Where a bin has few verdicts, the drafter is taken to be as over- or
// underconfident as it is elsewhere. Each estimate is one standard error high:
// too high a one is soon tried and corrected, and too low a one is not.
void Acceptance::Estimate(Depth& depth) {
  const auto confidence = [](int bin) { return 1 - (bin + 0.5) / kBins; };
  double accepted = 0;
  double verified = 0;
  double claimed = 0;
  for (int i = 0; i < kBins; ++i) {
    accepted += depth.bins[i].accepted;
    verified += depth.bins[i].verified;
    claimed += depth.bins[i].verified * confidence(i);
  }
  const double accuracy = claimed > 0 ? accepted / claimed : 0;
  for (int i = 0; i < kBins; ++i) {
    Bin& bin = depth.bins[i];
    const double prior = std::min(1.0, accuracy * confidence(i));
    const double rate =
        (bin.accepted + kPriorWeight * prior) / (bin.verified + kPriorWeight);
    bin.survival = rate + std::sqrt(rate * (1 - rate) / (verified + 1));
  }
}

}  // namespace baton
