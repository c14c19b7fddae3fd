// How many drafts a step can expect to have accepted, from recent verdicts.
#ifndef BATON_ENGINE_SPECULATION_ACCEPTANCE_H_
#define BATON_ENGINE_SPECULATION_ACCEPTANCE_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/drafts.h"

namespace baton {

// For each depth it keeps how confident the drafter tends to be, and how often
// drafts of each confidence survive. A small budget verifies only the surest
// drafts, so one rate for a depth would overrate a larger one.
class Acceptance {
 public:
  // It starts out hopeful.
  explicit Acceptance(int32_t max_drafts);

  double ExpectedAccepted(int32_t requests, kernels::DraftLimits drafts) const;

  // Takes every step in which requests generated, with a verdict for each.
  void Observe(int32_t depth, std::span<const kernels::Verdict> verdicts);

 private:
  static constexpr int kBins = 16;  // Of confidence, the surest first.

  struct Bin {
    double offered = 0;
    double verified = 0;
    double accepted = 0;
    double survival = 0;  // An estimate, also where none was verified.
  };
  struct Depth {
    double requests = 0;  // That drafted this deep.
    double fading = 1;    // Due to the counts since they were last added to.
    std::array<Bin, kBins> bins;
  };

  static void Learn(Depth& depth, int32_t index,
                    std::span<const kernels::Verdict> verdicts);
  static void Estimate(Depth& depth);

  std::vector<Depth> depths_;
};

}  // namespace baton

#endif  // BATON_ENGINE_SPECULATION_ACCEPTANCE_H_
