// How a row of logits becomes a token. For the token at position p:
//
//  1. Logprobs are log-softmax of the logits as given.
//  2. A token that occurs in positions [0, p) has a positive logit divided, a
//     negative one multiplied, by repetition_penalty. One that occurs n > 0
//     times in [prompt_length, p) then loses presence_penalty +
//     n * frequency_penalty. Then a token outside the row's mask is
//     banned, and biases are added last.
//  3. At temperature 0 the largest logit wins. Otherwise, with
//     z = (logit - largest) / temperature, three filters apply in turn:
//     top_k keeps z at or above the k-th largest; top_p keeps the fewest of
//     the largest remaining z whose probability, among those remaining, is at
//     least top_p, and any that tie with the last; min_p keeps
//     exp(z) >= min_p. The largest z + GumbelNoise wins.
//
// Ties go to the lowest token id.
#ifndef BATON_KERNELS_SAMPLING_H_
#define BATON_KERNELS_SAMPLING_H_

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"

namespace baton::kernels {

inline constexpr int32_t kMaxTopLogprobs = 20;

// In place of a token when a logit is NaN or infinite, or all are banned.
inline constexpr int32_t kNoToken = -1;

struct SampleParams {
  uint64_t seed = 0;
  float temperature = 0;
  int32_t top_k = 0;  // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int32_t prompt_length = 0;
  int32_t top_logprobs = 0;  // At most kMaxTopLogprobs and the vocabulary.
  // This row's range of SampleArgs::biases, in which no token occurs twice.
  int32_t first_bias = 0;
  int32_t num_biases = 0;
};

struct LogitBias {
  int32_t token;
  float bias;                 // Minus infinity bans the token.
  int32_t until = INT32_MAX;  // It applies at positions below this.
};

BATON_PORTABLE int32_t MaskWords(int32_t vocab_size) {
  return (vocab_size + 31) / 32;
}

BATON_PORTABLE bool MaskAllows(const uint32_t* mask, int32_t token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

// A sequence's masks: `count` of them from number `first` on, for the tokens
// at `position` and after.
struct MaskRange {
  int32_t first = 0;
  int32_t count = 0;
  int32_t position = 0;
};

// The tokens that rows may sample. Without `ranges`, all of them.
struct TokenMasks {
  const MaskRange* ranges = nullptr;  // By seat.
  const uint32_t* bits = nullptr;     // MaskWords for each mask.

  // Null if that token has no mask.
  BATON_PORTABLE const uint32_t* For(int32_t seat, int32_t position,
                                     int32_t vocab_size) const {
    if (ranges == nullptr) return nullptr;
    const MaskRange range = ranges[seat];
    const int32_t index = position - range.position;
    if (index < 0 || index >= range.count) return nullptr;
    return bits + int64_t{range.first + index} * MaskWords(vocab_size);
  }
};

// For a drafter that scores only some tokens. Without one, a column of logits
// is a token id.
struct Shortlist {
  const int32_t* tokens = nullptr;   // Of each column.
  const int32_t* columns = nullptr;  // Of each token, or -1.
  int32_t vocab_size = 0;

  BATON_PORTABLE int32_t TokenAt(int32_t column) const {
    return tokens == nullptr ? column : tokens[column];
  }
  // Negative if no column of the `size` is that token's.
  BATON_PORTABLE int32_t ColumnOf(int32_t token, int32_t size) const {
    if (token < 0 || token >= (tokens == nullptr ? size : vocab_size))
      return -1;
    return tokens == nullptr ? token : columns[token];
  }
};

struct SampleResult {
  int32_t token;
  float logprob;
  // The first top_logprobs entries are set, most likely first.
  int32_t top_tokens[kMaxTopLogprobs];
  float top_logprobs[kMaxTopLogprobs];
};

// The part of the noise's counter that a whole row shares.
BATON_PORTABLE uint64_t NoiseKey(uint64_t seed, int32_t position) {
  return Mix64(Mix64(seed + kGoldenGamma) +
               static_cast<uint64_t>(position) * kGoldenGamma);
}

BATON_PORTABLE uint64_t NoiseBits(uint64_t key, int32_t token) {
  return Mix64(key + (static_cast<uint64_t>(token) + 1) * kGoldenGamma);
}

// Standard Gumbel noise. It is a pure function of seed, position and token, so
// a request draws the same tokens on whichever worker and in whichever batch.
BATON_PORTABLE float GumbelNoise(uint64_t key, int32_t token) {
  const uint64_t bits = NoiseBits(key, token);
  // Large noise comes from small u, where floats are dense. That keeps the
  // tail, which decides how often unlikely tokens win, accurate.
  const float u =
      fminf((static_cast<float>(bits >> 16) + 0.5f) * 0x1p-48f, 0x1.fffffep-1f);
  return -logf(-log1pf(-u));
}

}  // namespace baton::kernels

#endif  // BATON_KERNELS_SAMPLING_H_
