#include "engine/parallel/pace.h"

#include <algorithm>

namespace baton {

Pace PaceOf(std::span<const Step> steps) {
  Pace pace;
  for (const Step& step : steps) {
    int32_t rows = step.drafts.budget;
    int32_t draft_rows = 0;
    for (const StepEntry& entry : step.entries) {
      rows += entry.rows;
      draft_rows += entry.drafts ? 1 : 0;
      pace.only_generates &= entry.rows == 1 && entry.sampling &&
                             !entry.masked && entry.images.empty();
      pace.has_prompts |= entry.rows > 1;
      pace.has_images |= !entry.images.empty();
    }
    pace.rows = std::max(pace.rows, rows);
    pace.verifies |= step.drafts.budget > 0;
    if (draft_rows == 0) continue;
    pace.draft_rows = std::max(pace.draft_rows, draft_rows);
    pace.draft_rounds = std::max(pace.draft_rounds, step.drafts.depth);
  }
  return pace;
}

}  // namespace baton
