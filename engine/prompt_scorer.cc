#include "engine/prompt_scorer.h"

#include <vector>

namespace baton {
namespace {

constexpr float kWinningBias = 1e30F;

template <typename T>
void Put(kernels::Device& device, const std::vector<T>& values, T* to) {
  if (!values.empty())
    device.Upload(values.data(), to, sizeof(T) * values.size());
}

}  // namespace

PromptScorer::PromptScorer(int32_t max_rows, kernels::Rows logits,
                           kernels::Device& device, DeviceArena& arena)
    : device_(device),
      logits_(logits),
      batch_rows_(arena.Array<int32_t>(max_rows)),
      params_(arena.Array<kernels::SampleParams>(max_rows)),
      biases_(arena.Array<kernels::LogitBias>(max_rows)),
      results_(arena.Array<kernels::SampleResult>(max_rows)) {}

kernels::SampleArgs PromptScorer::Upload(const Step& step) {
  std::vector<int32_t> batch_rows;
  std::vector<kernels::SampleParams> params;
  std::vector<kernels::LogitBias> biases;
  int32_t rows_before = 0;
  for (const StepEntry& entry : step.entries) {
    int32_t row = rows_before + entry.scored.first_row;
    for (const int32_t token : entry.scored.tokens) {
      batch_rows.push_back(row++);
      params.push_back({.top_logprobs = entry.scored.top_logprobs,
                        .first_bias = static_cast<int32_t>(biases.size()),
                        .num_biases = 1});
      biases.push_back({token, kWinningBias});
    }
    rows_before += entry.rows;
  }
  Put(device_, batch_rows, batch_rows_);
  Put(device_, params, params_);
  Put(device_, biases, biases_);
  kernels::SampleArgs args = {.logits = logits_,
                              .batch_rows = batch_rows_,
                              .params = params_,
                              .biases = biases_,
                              .results = results_,
                              .stores = false};
  args.logits.rows = static_cast<int32_t>(batch_rows.size());
  return args;
}

}  // namespace baton
