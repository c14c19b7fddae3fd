#include "engine/request.h"

#include <cmath>
#include <span>

#include "common/status.h"

namespace baton {
namespace {

absl::Status CheckIds(const char* field, std::span<const int32_t> ids,
                      int32_t vocab_size) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocab_size) {
      return InvalidArgument("{}: token id {} is outside the vocabulary of {}",
                             field, id, vocab_size);
    }
  }
  return absl::OkStatus();
}

// An image's positions may hold any id: the device never sees those.
absl::Status CheckPrompt(const Request& request, int32_t vocab_size,
                         int32_t max_image_tokens) {
  const std::span<const int32_t> prompt = request.prompt;
  int32_t text = 0;
  for (const PromptImage& image : request.images) {
    if (max_image_tokens == 0)
      return InvalidArgument("images: this model takes none");
    if (image.begin < text || image.end <= image.begin ||
        image.end > std::ssize(prompt) - request.resumed_tokens) {
      return InvalidArgument(
          "images: one at positions {} to {} is empty, out of order or outside "
          "the prompt",
          image.begin, image.end);
    }
    if (image.end - image.begin > max_image_tokens) {
      return InvalidArgument(
          "images: one of {} tokens is longer than the {} allowed",
          image.end - image.begin, max_image_tokens);
    }
    if (!image.pixels) return InvalidArgument("images: one has no pixels");
    BATON_RETURN_IF_ERROR(CheckIds(
        "prompt", prompt.first(image.begin).subspan(text), vocab_size));
    text = image.end;
  }
  return CheckIds("prompt", prompt.subspan(text), vocab_size);
}

absl::Status CheckSampling(const kernels::SampleParams& sampling) {
  const struct {
    const char* field;
    double value;
    bool in_range;
  } checks[] = {
      {"temperature", sampling.temperature, sampling.temperature >= 0},
      {"top_k", static_cast<double>(sampling.top_k), sampling.top_k >= 0},
      {"top_p", sampling.top_p, sampling.top_p > 0 && sampling.top_p <= 1},
      {"min_p", sampling.min_p, sampling.min_p >= 0 && sampling.min_p <= 1},
      {"repetition_penalty", sampling.repetition_penalty,
       sampling.repetition_penalty > 0},
      {"presence_penalty", sampling.presence_penalty, true},
      {"frequency_penalty", sampling.frequency_penalty, true},
      {"top_logprobs", static_cast<double>(sampling.top_logprobs),
       sampling.top_logprobs >= 0 &&
           sampling.top_logprobs <= kernels::kMaxTopLogprobs}};
  for (const auto& check : checks) {
    if (!check.in_range || !std::isfinite(check.value)) {
      return InvalidArgument("{} cannot be {:g}", check.field, check.value);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateRequest(const Request& request, int32_t vocab_size,
                             int32_t max_context, int32_t max_image_tokens) {
  if (request.prompt.empty()) return InvalidArgument("the prompt is empty");
  if (request.max_tokens < 1) {
    return InvalidArgument("max_tokens must be at least 1");
  }
  if (std::ssize(request.prompt) + request.max_tokens > max_context) {
    return InvalidArgument(
        "{} prompt tokens and max_tokens of {} exceed this worker's context "
        "of {}",
        request.prompt.size(), request.max_tokens, max_context);
  }
  if (request.first_exported_page < 0 || request.first_exported_window_page < 0)
    return InvalidArgument("first_page is negative");
  if (request.stop_tokens.size() > kMaxStopTokens) {
    return InvalidArgument("stop_token_ids: {} are more than the {} allowed",
                           request.stop_tokens.size(), kMaxStopTokens);
  }
  if (request.resumed_tokens < 0 ||
      request.resumed_tokens >= std::ssize(request.prompt)) {
    return InvalidArgument("resumed_tokens cannot be {} of {}",
                           request.resumed_tokens, request.prompt.size());
  }
  if (request.biases.size() > kMaxBiases) {
    return InvalidArgument("logit_bias: {} are more than the {} allowed",
                           request.biases.size(), kMaxBiases);
  }
  for (const kernels::LogitBias& bias : request.biases) {
    BATON_RETURN_IF_ERROR(CheckIds("logit_bias", {&bias.token, 1}, vocab_size));
    if (!std::isfinite(bias.bias))
      return InvalidArgument("logit_bias cannot be {:g}", bias.bias);
  }
  BATON_RETURN_IF_ERROR(CheckPrompt(request, vocab_size, max_image_tokens));
  BATON_RETURN_IF_ERROR(
      CheckIds("stop_token_ids", request.stop_tokens, vocab_size));
  return CheckSampling(request.sampling);
}

}  // namespace baton
