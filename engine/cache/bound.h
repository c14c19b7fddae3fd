// Rule 2: the one bound on the cache slots that a request can hold.
// Admission, growth, pool sizing and block tables all call it.
#ifndef BATON_ENGINE_CACHE_BOUND_H_
#define BATON_ENGINE_CACHE_BOUND_H_

#include <algorithm>
#include <cstdint>

#include "engine/cache/layout.h"

namespace baton {

// The most slots held by a request with `tokens` tokens in the cache: those,
// the next token, `drafts` drafts after it, and as many again that the device
// may have accepted before the host hears of it.
constexpr int64_t SlotBound(int64_t tokens, int32_t drafts = 0) {
  return tokens + 1 + 2 * int64_t{drafts};
}

// What a step may add to a request.
struct StepReach {
  int32_t prompt_rows = 0;
  int32_t drafts = 0;
};

// The pages of each window table with which a request can always take its next
// step.
inline int32_t WindowPagesToRun(const CacheLayout& layout, StepReach step) {
  return layout.WindowPagesFor(SlotBound(step.prompt_rows, step.drafts));
}

// The most pages, of all tables, held by a request with `tokens` tokens. Beside
// what it needs to run, a window table has either a second step in flight or
// the window of a prefix hit, which others may pin too and so frees nothing.
inline int64_t PageBound(const CacheLayout& layout, int64_t tokens,
                         StepReach step) {
  const int32_t full = layout.PagesFor(SlotBound(tokens, step.drafts));
  const int32_t window =
      WindowPagesToRun(layout, step) +
      std::max(layout.PagesFor(step.prompt_rows), layout.WindowPagesFor(0));
  return full + int64_t{layout.window_tables} * std::min(full, window);
}

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_BOUND_H_
