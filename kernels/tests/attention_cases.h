// Running dense and block-sparse attention over made-up texts.
#ifndef BATON_KERNELS_TESTS_ATTENTION_CASES_H_
#define BATON_KERNELS_TESTS_ATTENTION_CASES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/tests/reference.h"
#include "kernels/tests/rig.h"
#include "kernels/tests/sequences.h"

namespace baton::kernels::test {

inline constexpr int kPageSizes[] = {16, 48, 256};
inline constexpr Quantization kFormats[] = {
    Quantization::kNone, Quantization::kFp8, Quantization::kNvFp4};

// The queries and [keys | values] of every position of a sequence.
struct Text {
  Tensor q;
  Tensor kv;
  // For block-sparse attention: [position][kv head][top_k].
  std::vector<int32_t> blocks;
  // Bidirectional. No chunk ends inside one.
  std::vector<KeyRange> images;
};

// The rows that a text brings to a step.
struct Chunk {
  const Text* text;
  int first;
  int rows;
};

struct StepOptions {
  int page_size = 16;
  Padding padding;
  Quantization quantization = Quantization::kNone;
  int32_t first_key = 0;
  int32_t look_ahead = -1;
  int32_t block_size = 0;  // Zero for dense attention.
  int32_t top_k = 0;
  int32_t window = 0;  // The slots before it hold NaN.
  // Whose slots of each page the cache holds.
  int32_t team = 1;
  int32_t member = 0;
};

// A step on which BeginStep has been called. The cache holds each text up to
// the end of its chunk, and only keys if `keys_only`.
struct Step {
  Batch batch;
  KvCache cache;
  Rows q;
};
Step BeginChunks(Rig& rig, const Heads& heads, const std::vector<Chunk>& chunks,
                 const StepOptions& options, bool keys_only = false);

float ScaleFor(const Heads& heads);

// Text::blocks. Each row and head selects at random, not always its own block,
// and now and then fewer than it could.
std::vector<int32_t> RandomBlocks(const Heads& heads, int length,
                                  const StepOptions& options, Random& random);

// [out | log_sums], with fixed numbers for the heads that had no keys.
Tensor WithLogSums(const Tensor& out, const Tensor& log_sums);

// Empty if `actual`, which may come from WithLogSums, is near `expected`.
// `score_error` is how far a score may be off.
std::string AttendedError(const Rig& rig, const Tensor& actual,
                          const reference::Attended& expected,
                          double score_error);

// The chunks' outputs; WithLogSums if the cache is dealt.
Tensor Attend(Rig& rig, const Heads& heads, const std::vector<Chunk>& chunks,
              const StepOptions& options = {});

// Empty if Attend agrees with the reference over the keys and values as stored.
std::string AttentionError(Rig& rig, const Heads& heads,
                           const std::vector<Chunk>& chunks,
                           const StepOptions& options = {},
                           double score_error = 2e-5);

// Each run of `dim` columns as a cache gives it back.
Tensor AsStored(const Tensor& vectors, int dim, Quantization quantization);

// Multiplies each run of `dim` columns by a power of two from 1/4 to 2, so that
// a scale that is taken from the wrong place shows.
Tensor WithUnevenSizes(Tensor vectors, int dim, Random& random);

}  // namespace baton::kernels::test

#endif  // BATON_KERNELS_TESTS_ATTENTION_CASES_H_
