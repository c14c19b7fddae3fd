// One step, as the scheduler describes it to the device. It is plain data, so
// it can be run without the scheduler's lock.
#ifndef BATON_ENGINE_STEP_H_
#define BATON_ENGINE_STEP_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/sampling.h"

namespace baton {

// One sequence's share of a step.
struct StepEntry {
  int32_t seat = 0;   // Its place in the device's sequence table.
  int32_t start = 0;  // Position of its first row.
  int32_t rows = 0;

  // The device does not know this sequence yet: its seat gets these tokens and
  // a length of `start`. Otherwise empty.
  std::vector<int32_t> tokens;
  // Additions to its block table, from index `first_new_page` on.
  int32_t first_new_page = 0;
  std::vector<int32_t> new_pages;

  // Set if a token is sampled after its last row.
  std::optional<kernels::SampleParams> sampling;
  std::vector<int32_t> banned_tokens;

  // It ends an exported prompt: a peer waits for each layer of these rows.
  bool awaited = false;
};

using Step = std::vector<StepEntry>;

}  // namespace baton

#endif  // BATON_ENGINE_STEP_H_
