// One step, as the scheduler describes it to the device, and what comes of it.
// It is plain data, so it can be run without the scheduler's lock.
#ifndef BATON_ENGINE_STEP_H_
#define BATON_ENGINE_STEP_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/prompt_image.h"
#include "kernels/drafts.h"
#include "kernels/sampling.h"

namespace baton {

// Rows of a prompt whose next tokens' logprobs are wanted.
struct ScoredRows {
  int32_t first_row = 0;        // Among its entry's.
  std::vector<int32_t> tokens;  // The one that follows each.
  int32_t top_logprobs = 0;
};

// One sequence's share of a step.
struct StepEntry {
  int32_t seat = 0;  // Its place in the device's sequence table.
  int32_t rows = 0;  // Not counting drafts.
  // It writes no slot from this one on. Only the device knows its exact length.
  int32_t reach = 0;

  // The device does not know this sequence yet: its seat gets these tokens and
  // a length of `start`. Otherwise empty.
  std::vector<int32_t> tokens;
  int32_t start = 0;
  // With `tokens`: rows below this position are run again and store nothing.
  int32_t floor = 0;
  // With `tokens`: what the drafter keeps of position `start` - 1, or empty.
  std::string draft_state;
  // Its block table from index `first_new_page` on.
  int32_t first_new_page = 0;
  std::vector<int32_t> new_pages;
  // Likewise its window tables: for each index, a page of each.
  int32_t first_new_window_page = 0;
  std::vector<int32_t> new_window_pages;

  // The images that its rows touch. With them, `start` is its first row's
  // position.
  std::vector<PromptImage> images;

  // Set if a token is sampled after its last row.
  std::optional<kernels::SampleParams> sampling;
  std::vector<kernels::LogitBias> biases;
  bool masked = false;  // Its sampling waits for masks.
  ScoredRows scored;

  // It has one row, samples, and makes the step's depth of drafts. It verifies
  // none that would take it past `end` tokens.
  bool drafts = false;
  int32_t end = 0;

  // It ends an exported prompt: a peer waits for each layer of these rows, and
  // for the drafter's state.
  bool awaited = false;
};

struct Step {
  std::vector<StepEntry> entries;
  kernels::DraftLimits drafts;
};

// Of an entry that samples.
struct Outcome {
  // Its accepted drafts, and one token more.
  std::span<const kernels::SampleResult> tokens;
  kernels::Verdict verdict;
  std::string_view draft_state;  // If the entry was awaited.
};

struct StepResult {
  std::vector<Outcome> outcomes;
  std::span<const kernels::SampleResult> scores;  // Of all its scored rows.
  double seconds = 0;  // That the device spent on it.
};

}  // namespace baton

#endif  // BATON_ENGINE_STEP_H_
