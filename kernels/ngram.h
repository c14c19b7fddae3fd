// Drafting by lookup: the token that followed the best earlier match of a
// sequence's last few. The longest match is best, and then the latest.
#ifndef BATON_KERNELS_NGRAM_H_
#define BATON_KERNELS_NGRAM_H_

#include <cstdint>

#include "kernels/portable.h"
#include "kernels/sampling.h"

namespace baton::kernels {

inline constexpr int32_t kLongestNgram = 8;

// Of the tokens that end at `end`, against those that end at `last`. A better
// match is greater, and 0 is none.
BATON_PORTABLE uint64_t NgramMatch(const int32_t* tokens, int32_t end,
                                   int32_t last) {
  int32_t length = 0;
  while (length < kLongestNgram && length <= end &&
         tokens[end - length] == tokens[last - length]) {
    ++length;
  }
  return length == 0 ? 0 : static_cast<uint64_t>(length) << 32 | end;
}

// Stores the draft after `last`, as sampling does.
BATON_PORTABLE void DraftFromMatch(uint64_t match, int32_t* tokens,
                                   int32_t last, SampleResult& result) {
  const auto length = static_cast<float>(match >> 32);
  tokens[last + 1] = match == 0 ? 0 : tokens[static_cast<uint32_t>(match) + 1];
  result.token = match == 0 ? kNoToken : tokens[last + 1];
  // It only has to rise with the length: the budget learns the true odds.
  result.logprob = -2 / fmaxf(length, 1);
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_NGRAM_H_
