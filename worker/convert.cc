#include "worker/convert.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/prefix_key.h"

namespace baton {
namespace {

std::vector<PromptImage> ImagesOf(const v1::TokenRequest& message) {
  std::vector<PromptImage> images;
  for (const v1::PromptImage& image : message.images()) {
    const int64_t end = int64_t{image.first_token()} + image.tokens();
    images.push_back(
        {.begin = image.first_token(),
         .end = static_cast<int32_t>(std::clamp<int64_t>(end, 0, INT32_MAX)),
         .digest = DigestOfImage(message.cache_salt(), image.width(),
                                 image.height(), image.pixels()),
         .width = image.width(),
         .height = image.height(),
         .pixels = std::make_shared<std::string>(image.pixels())});
  }
  return images;
}

}  // namespace

Request FromProto(const v1::TokenRequest& message) {
  const v1::Sampling& sampling = message.sampling();
  std::vector<kernels::LogitBias> biases;
  for (const auto& [token, bias] : message.logit_bias())
    biases.push_back({token, bias});
  return {.prompt = {message.prompt().begin(), message.prompt().end()},
          .sampling = {.seed = sampling.seed(),
                       .temperature = sampling.temperature(),
                       .top_k = sampling.top_k(),
                       .top_p = sampling.top_p(),
                       .min_p = sampling.min_p(),
                       .repetition_penalty = sampling.repetition_penalty(),
                       .presence_penalty = sampling.presence_penalty(),
                       .frequency_penalty = sampling.frequency_penalty(),
                       .top_logprobs = message.top_logprobs()},
          .max_tokens = message.max_tokens(),
          .min_tokens = message.min_tokens(),
          .stop_tokens = {message.stop_token_ids().begin(),
                          message.stop_token_ids().end()},
          .cache_salt = message.cache_salt(),
          .resumed_tokens = message.resumed_tokens(),
          .biases = std::move(biases),
          .priority = message.priority(),
          .id = message.id(),
          .scores_prompt = message.prompt_logprobs(),
          .images = ImagesOf(message)};
}

Token FromProto(const v1::SampledToken& message) {
  return {message.id(),
          message.logprob(),
          {message.top_ids().begin(), message.top_ids().end()},
          {message.top_logprobs().begin(), message.top_logprobs().end()}};
}

v1::SampledToken ToProto(const Token& token) {
  v1::SampledToken message;
  message.set_id(token.id);
  message.set_logprob(token.logprob);
  message.mutable_top_ids()->Add(token.top_ids.begin(), token.top_ids.end());
  message.mutable_top_logprobs()->Add(token.top_logprobs.begin(),
                                      token.top_logprobs.end());
  return message;
}

v1::FinishReason ToProto(Finish finish) {
  switch (finish) {
    case Finish::kStop:
      return v1::FINISH_REASON_STOP;
    case Finish::kLength:
      return v1::FINISH_REASON_LENGTH;
    case Finish::kNotYet:
      break;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

void SetContinuation(const Update& update, v1::PrefillNotice& notice) {
  *notice.mutable_first_token() = ToProto(update.tokens.front());
  notice.set_cached_tokens(update.cached_tokens);
  notice.set_draft_state(update.draft_state);
  for (const Token& token : update.prompt_scores)
    *notice.add_prompt_logprobs() = ToProto(token);
}

Continuation ContinuationOf(const v1::PrefillNotice& notice) {
  Continuation continuation = {FromProto(notice.first_token()),
                               notice.cached_tokens(), notice.draft_state()};
  for (const v1::SampledToken& token : notice.prompt_logprobs())
    continuation.prompt_scores.push_back(FromProto(token));
  return continuation;
}

}  // namespace baton
