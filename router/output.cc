#include "router/output.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "common/status.h"
#include "text/unicode.h"

namespace baton::router {

OutputBuilder::OutputBuilder(const v1::GenerateRequest& request,
                             const v1::TokenRequest& token_request,
                             const ServedModel& model,
                             const text::ReplyOptions& reply,
                             std::span<const int32_t> written)
    : tokenizer_(model.tokenizer.get()),
      stop_texts_(request.stop().begin(), request.stop().end()),
      stop_strings_(stop_texts_),
      parser_(reply),
      id_hash_(std::hash<std::string>()(token_request.id())),
      stop_tokens_(token_request.stop_token_ids().begin(),
                   token_request.stop_token_ids().end()),
      min_tokens_(token_request.min_tokens()),
      with_logprobs_(request.has_logprobs()),
      wants_output_(!request.has_max_tokens() || request.max_tokens() > 0) {
  const std::span<const int32_t> prompt(token_request.prompt().data(),
                                        token_request.prompt_size());
  usage_.set_prompt_tokens(token_request.prompt_size());
  if (tokenizer_ != nullptr) {
    detokenizer_.emplace(*tokenizer_, prompt, /*skip_special_tokens=*/true,
                         reply.marker_tokens);
  }
  if (!token_request.prompt_logprobs()) return;
  first_prompt_token_ = prompt[0];
  if (written.empty()) written = prompt;
  if (request.has_text() && tokenizer_->IsSpecial(written[0]) &&
      !request.text().starts_with(tokenizer_->TokenBytes(written[0]))) {
    written = written.subspan(1);
    is_text_.push_back(false);
  }
  for (const int32_t id : prompt.subspan(is_text_.size())) {
    is_text_.push_back(!written.empty() && written[0] == id);
    if (is_text_.back()) written = written.subspan(1);
  }
}

void OutputBuilder::Append(const v1::DecodeEvent& event,
                           v1::GenerateResponse& response) {
  usage_.set_cached_tokens(event.cached_tokens());
  if (first_prompt_token_) AppendPrompt(event, response);
  if (!wants_output_) return Finish(v1::FINISH_REASON_LENGTH, response);
  for (const v1::SampledToken& token : event.tokens()) {
    AppendToken(token, response);
    if (ended()) return Finish(v1::FINISH_REASON_STOP, response);
  }
  if (event.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return;
  if (detokenizer_) AppendText(detokenizer_->Finish(), response);
  if (!ended()) AppendParsed(parser_.Push(stop_strings_.Finish()), response);
  Finish(ended() ? v1::FINISH_REASON_STOP : event.finish_reason(), response);
}

void OutputBuilder::Finish(v1::FinishReason reason,
                           v1::GenerateResponse& response) {
  AppendParsed(parser_.Finish(), response);
  if (const auto match = stop_strings_.match()) {
    response.set_stop_string(stop_texts_[*match]);
  }
  // Clients run the calls on this signal, so each must be whole.
  if (reason == v1::FINISH_REASON_STOP && calls_begun_ > 0 &&
      calls_begun_ == parser_.whole_calls()) {
    reason = v1::FINISH_REASON_TOOL_CALLS;
  }
  response.set_finish_reason(reason);
  *response.mutable_usage() = usage_;
}

void OutputBuilder::AppendPrompt(const v1::DecodeEvent& event,
                                 v1::GenerateResponse& response) {
  std::optional<text::Detokenizer> spelling;
  if (tokenizer_ != nullptr)
    spelling.emplace(*tokenizer_, std::span<const int32_t>(),
                     /*skip_special_tokens=*/false);
  size_t position = 0;
  const auto append = [&](const v1::SampledToken& token) {
    const bool is_text = position < is_text_.size() && is_text_[position++];
    Describe(token, *response.add_prompt_logprobs());
    if (spelling && is_text)
      characters_ +=
          static_cast<int32_t>(text::CountChars(spelling->Push(token.id())));
  };
  v1::SampledToken first;
  first.set_id(*std::exchange(first_prompt_token_, std::nullopt));
  append(first);
  for (const v1::SampledToken& token : event.prompt_logprobs()) append(token);
}

void OutputBuilder::AppendToken(const v1::SampledToken& token,
                                v1::GenerateResponse& response) {
  usage_.set_completion_tokens(usage_.completion_tokens() + 1);
  response.add_token_ids(token.id());
  if (with_logprobs_) Describe(token, *response.add_logprobs());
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
  AppendParsed(parser_.Push(searched ? stop_strings_.Push(piece) : piece),
               response);
}

void OutputBuilder::AppendParsed(const text::ReplyDelta& delta,
                                 v1::GenerateResponse& response) {
  if (!delta.reasoning.empty()) {
    response.mutable_reasoning()->append(delta.reasoning);
  }
  response.mutable_text()->append(delta.content);
  auto& parts = *response.mutable_tool_calls();
  for (const text::ToolCallDelta& call : delta.calls) {
    if (parts.empty() || parts.rbegin()->index() != call.index) {
      parts.Add()->set_index(call.index);
    }
    v1::ToolCallPart& part = *parts.rbegin();
    if (call.index == calls_begun_) {
      ++calls_begun_;
      part.set_id(fmt::format("call_{:016x}_{}", id_hash_, call.index));
      part.set_name(call.name);
    }
    part.mutable_arguments_json()->append(call.arguments);
  }
}

void OutputBuilder::Describe(const v1::SampledToken& token,
                             v1::TokenLogprobs& entry) const {
  entry.set_text_offset(characters_);
  Describe(token.id(), token.logprob(), *entry.mutable_chosen());
  const int count = std::min(token.top_ids_size(), token.top_logprobs_size());
  for (int i = 0; i < count; ++i) {
    Describe(token.top_ids(i), token.top_logprobs(i), *entry.add_top());
  }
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
