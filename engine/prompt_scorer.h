// Finds the logprobs of a prompt's own tokens. Each of its rows is sampled with
// a bias that makes the next token win, and logprobs take no notice of biases.
#ifndef BATON_ENGINE_PROMPT_SCORER_H_
#define BATON_ENGINE_PROMPT_SCORER_H_

#include <cstdint>

#include "engine/model/device_arena.h"
#include "engine/step.h"
#include "kernels/device.h"

namespace baton {

// Used by one thread.
class PromptScorer {
 public:
  // `device` and `arena`, which reports any failure, outlive this. `logits` is
  // working memory.
  PromptScorer(int32_t max_rows, kernels::Rows logits, kernels::Device& device,
               DeviceArena& arena);

  // What samples the scored rows of `step`, which has no drafts if it has any.
  // There may be more of them than the logits have room for.
  kernels::SampleArgs Upload(const Step& step);

 private:
  kernels::Device& device_;
  const kernels::Rows logits_;
  int32_t* const batch_rows_;
  kernels::SampleParams* const params_;
  kernels::LogitBias* const biases_;
  kernels::SampleResult* const results_;
};

}  // namespace baton

#endif  // BATON_ENGINE_PROMPT_SCORER_H_
