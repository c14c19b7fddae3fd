// What the ranks' steps have in common, so that their collectives match.
#ifndef BATON_ENGINE_PARALLEL_PACE_H_
#define BATON_ENGINE_PARALLEL_PACE_H_

#include <cstdint>
#include <span>

#include "engine/step.h"

namespace baton {

// A rank pads its own step to this. It would wait for the largest step anyway.
struct Pace {
  int32_t rows = 0;        // The budget of drafts included.
  int32_t draft_rows = 0;  // Sequences that draft.
  int32_t draft_rounds = 0;
  // These choose the graph. NCCL needs all ranks to launch the same, or none.
  bool verifies = false;
  bool only_generates = true;
  bool has_prompts = false;  // A sequence has several rows, besides its drafts.
  bool has_images = false;

  bool operator==(const Pace&) const = default;
};

// Of steps that run side by side; some may be empty.
Pace PaceOf(std::span<const Step> steps);

}  // namespace baton

#endif  // BATON_ENGINE_PARALLEL_PACE_H_
