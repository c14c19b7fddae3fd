#include "router/output.h"

#include <algorithm>
#include <span>

#include "text/unicode.h"

namespace baton::router {

OutputBuilder::OutputBuilder(const v1::GenerateRequest& request,
                             const v1::TokenRequest& token_request,
                             const ServedModel& model)
    : tokenizer_(model.tokenizer.get()),
      stop_strings_(std::vector<std::string>(request.stop().begin(),
                                             request.stop().end())),
      stop_tokens_(token_request.stop_token_ids().begin(),
                   token_request.stop_token_ids().end()),
      min_tokens_(token_request.min_tokens()),
      with_logprobs_(request.has_logprobs()) {
  const std::span<const int32_t> prompt(token_request.prompt().data(),
                                        token_request.prompt_size());
  usage_.set_prompt_tokens(token_request.prompt_size());
  if (tokenizer_ != nullptr) {
    detokenizer_.emplace(*tokenizer_, prompt, /*skip_special_tokens=*/true);
  }
}

void OutputBuilder::Append(const v1::DecodeEvent& event,
                           v1::GenerateResponse& response) {
  usage_.set_cached_tokens(event.cached_tokens());
  for (const v1::SampledToken& token : event.tokens()) {
    AppendToken(token, response);
    if (stop_strings_.match()) break;
  }
  if (!stop_strings_.match()) {
    if (event.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return;
    if (detokenizer_) AppendText(detokenizer_->Finish(), response);
    response.mutable_text()->append(stop_strings_.Finish());
  }
  response.set_finish_reason(stop_strings_.match() ? v1::FINISH_REASON_STOP
                                                   : event.finish_reason());
  *response.mutable_usage() = usage_;
}

void OutputBuilder::AppendToken(const v1::SampledToken& token,
                                v1::GenerateResponse& response) {
  usage_.set_completion_tokens(usage_.completion_tokens() + 1);
  response.add_token_ids(token.id());
  if (with_logprobs_) {
    v1::TokenLogprobs& entry = *response.add_logprobs();
    entry.set_text_offset(characters_);
    Describe(token.id(), token.logprob(), *entry.mutable_chosen());
    const int count = std::min(token.top_ids_size(), token.top_logprobs_size());
    for (int i = 0; i < count; ++i) {
      Describe(token.top_ids(i), token.top_logprobs(i), *entry.add_top());
    }
  }
  const bool is_stop =
      std::ranges::find(stop_tokens_, token.id()) != stop_tokens_.end();
  if (detokenizer_ && !is_stop) {
    AppendText(detokenizer_->Push(token.id()), response);
  }
}

void OutputBuilder::AppendText(const std::string& piece,
                               v1::GenerateResponse& response) {
  characters_ += static_cast<int32_t>(text::CountChars(piece));
  const bool searched = usage_.completion_tokens() > min_tokens_;
  response.mutable_text()->append(searched ? stop_strings_.Push(piece) : piece);
}

void OutputBuilder::Describe(int32_t id, float logprob,
                             v1::TokenLogprob& entry) const {
  entry.set_id(id);
  entry.set_logprob(logprob);
  if (tokenizer_ != nullptr) {
    entry.set_text(std::string(tokenizer_->TokenBytes(id)));
  }
}

}  // namespace baton::router
