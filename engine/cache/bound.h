// Rule 2: the one bound on the cache slots that a request can hold.
// Admission, growth, pool sizing and block tables all call it.
#ifndef BATON_ENGINE_CACHE_BOUND_H_
#define BATON_ENGINE_CACHE_BOUND_H_

#include <cstdint>

namespace baton {

// The most slots held by a request with `tokens` tokens in the cache: those,
// the next token, `drafts` drafts after it, and as many again that the device
// may have accepted before the host hears of it.
constexpr int64_t SlotBound(int64_t tokens, int32_t drafts = 0) {
  return tokens + 1 + 2 * int64_t{drafts};
}

// The inverse: the longest request whose bound is within `slots`.
constexpr int64_t MostTokensIn(int64_t slots, int32_t drafts = 0) {
  return slots - SlotBound(0, drafts);
}

}  // namespace baton

#endif  // BATON_ENGINE_CACHE_BOUND_H_
